// The calls of sim/newer.c and their types, with the layouts of CUDA 13.5.
#pragma once
#include "cuda.h"

typedef struct GreenContext *CUgreenCtx;
typedef struct {
  char reserved[64];
} CUipcEventHandle;

enum {
  CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT = 7,
  CU_LAUNCH_ATTRIBUTE_PRIORITY = 8,
  CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT = 12,
  CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE = 13,
};
enum { CU_GRAPH_NODE_TYPE_MEMCPY_BATCH = 14, CU_GRAPH_NODE_TYPE_FABRIC_CPY_BATCH = 18 };
enum { CU_STREAM_MEM_OP_ATOMIC_REDUCTION = 8, CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE = 1 };
enum { OPERAND_POINTER = 1, OPERAND_LOGICAL_ENDPOINT = 2 };

typedef union {
  char pad[64];
  CUevent event;
  int flag;
} CUlaunchAttributeValue;

struct LaunchAttribute {
  int id;
  CUlaunchAttributeValue value;
};

typedef struct {
  struct {
    int type;
    CUdeviceptr ptr;
    size_t rowLength, layerHeight;
    CUmemLocation locHint;
  } src, dst;
  size_t width, height, depth;
  int srcAccessOrder, flags;
} CUDA_MEMCPY3D_BATCH_OP;

typedef struct {
  struct {
    int type;
    CUdeviceptr ptr;
    CUmemLocation locHint;
  } src, dst;
  size_t size;
  unsigned flags;
} CUDA_FABRIC_COPY_BATCH_OP;

typedef struct {
  int operation, flags, reductionOp, dataType;
  CUdeviceptr address;
  cuuint64_t value, alias, pad;
} CUstreamMemOpAtomicReductionParams;

#pragma GCC visibility push(default)
CUresult cuGreenCtxCreate(CUgreenCtx *green, void *resources, CUdevice device, unsigned flags);
CUresult cuGreenCtxDestroy(CUgreenCtx green);
CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green);
CUresult cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx green, unsigned flags, int priority);
CUresult cuGreenCtxRecordEvent(CUgreenCtx green, CUevent event);
CUresult cuGreenCtxWaitEvent(CUgreenCtx green, CUevent event);
CUresult cuCtxRecordEvent(CUcontext context, CUevent event);
CUresult cuCtxWaitEvent(CUcontext context, CUevent event);
CUresult cuIpcGetEventHandle(CUipcEventHandle *handle, CUevent event);
CUresult cuIpcOpenEventHandle(CUevent *event, CUipcEventHandle handle);
CUresult cuLaunchHostFunc_v2(CUstream s, CUhostFn function, void *data, unsigned mode);
CUresult cuMemcpyWithAttributesAsync(CUdeviceptr to, CUdeviceptr from, size_t n, void *attributes, CUstream s);
CUresult cuMemcpy3DWithAttributesAsync(CUDA_MEMCPY3D_BATCH_OP *copy, unsigned long long flags, CUstream s);
CUresult cuMemDiscardBatchAsync(CUdeviceptr *ranges, size_t *sizes, size_t n, unsigned long long flags, CUstream s);
CUresult cuStreamBatchMemOp_v2(CUstream s, unsigned n, void *operations, unsigned flags);
CUresult cuStreamBeginRecaptureToGraph(CUstream s, CUstreamCaptureMode mode, CUgraph graph, void *callback, void *data);
CUresult cuGraphAddNode_v3(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges,
                           size_t n, CUgraphNodeParams *params);
CUresult cuGraphNodeSetParams_v2(CUgraphNode node, CUgraphNodeParams *params);
CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, int attribute, const CUlaunchAttributeValue *value);
#pragma GCC visibility pop
