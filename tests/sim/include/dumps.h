// The calls that pinpoint makes. The simulated driver keeps the settings of core dumps, and the test writes the dumps.
#pragma once
#include "sim.h"

#pragma GCC visibility push(default)

enum { DUMP_ON_EXCEPTION = 1, DUMP_ON_REQUEST = 4, DUMP_FILE, DUMP_PIPE, DUMP_FLAGS, DUMP_ATTRIBUTES };
enum { DUMP_SKIP_ABORT = 1 << 4, DUMP_PATH_BYTES = 1024 };

CUresult cuCoredumpGetAttributeGlobal(int attribute, void *value, size_t *size);
CUresult cuCoredumpSetAttributeGlobal(int attribute, void *value, size_t *size);
CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *host, unsigned flags);
// The write is made at once, unless the GPU is busy.
CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, unsigned value, unsigned flags);

// As that many other kernels would, or the nodes of a graph.
void simTakeGridIds(unsigned count);

// Makes the oldest write that a busy GPU has put off. False if there is none.
bool simFinishWrite(void);

#pragma GCC visibility pop
