// Launches, copies and memsets. They are checked and captured, but no byte moves, and no kernel runs
// except as run_kernel says.
#include "driver.h"

CUresult submit(CUstream stream, CUgraphNodeType type) {
  TRY(use_stream(&stream));
  return stream->capture ? capture_work(stream, type) : CUDA_SUCCESS;
}

static CUresult launch(CUfunction function, CUstream stream) {
  REQUIRE(is_live(function), INVALID_HANDLE);
  return submit(stream, CU_GRAPH_NODE_TYPE_KERNEL);
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **params, void **extra) {
  ENTER(HOT);
  REQUIRE(gx && gy && gz && bx && by && bz, INVALID_VALUE);
  TRY(launch(function, stream));
  run_kernel(function, params);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **params, void **extra) {
  ENTER(HOT);
  REQUIRE(config, INVALID_VALUE);
  return launch(function, config->hStream);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                                   unsigned bz, unsigned shared, CUstream stream, void **params) {
  ENTER(HOT);
  return launch(function, stream);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
  ENTER(HOT);
  return submit(stream, CU_GRAPH_NODE_TYPE_HOST);
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void *data, unsigned flags) {
  ENTER(LOCKED);
  TRY(use_stream(&stream));
  return check_not_capturing(stream);
}

#define ASYNC(type, symbol, ...)                       \
  CUresult symbol(__VA_ARGS__, CUstream stream) {      \
    ENTER(HOT);                                        \
    return submit(stream, CU_GRAPH_NODE_TYPE_##type);  \
  }

#define BLOCKING(type, symbol, ...)                    \
  CUresult symbol(__VA_ARGS__) {                       \
    ENTER(HOT);                                        \
    TRY(submit(NULL, CU_GRAPH_NODE_TYPE_##type));      \
    return wait_for_gpu();                             \
  }

BLOCKING(MEMCPY, cuMemcpy, CUdeviceptr to, CUdeviceptr from, size_t n)
BLOCKING(MEMCPY, cuMemcpyHtoD_v2, CUdeviceptr to, const void *from, size_t n)
BLOCKING(MEMCPY, cuMemcpyDtoH_v2, void *to, CUdeviceptr from, size_t n)
BLOCKING(MEMCPY, cuMemcpyDtoD_v2, CUdeviceptr to, CUdeviceptr from, size_t n)
BLOCKING(MEMSET, cuMemsetD8_v2, CUdeviceptr to, unsigned char value, size_t n)
BLOCKING(MEMSET, cuMemsetD32_v2, CUdeviceptr to, unsigned value, size_t n)
ASYNC(MEMCPY, cuMemcpyAsync, CUdeviceptr to, CUdeviceptr from, size_t n)
ASYNC(MEMCPY, cuMemcpyHtoDAsync_v2, CUdeviceptr to, const void *from, size_t n)
ASYNC(MEMCPY, cuMemcpyDtoHAsync_v2, void *to, CUdeviceptr from, size_t n)
ASYNC(MEMCPY, cuMemcpyDtoDAsync_v2, CUdeviceptr to, CUdeviceptr from, size_t n)
ASYNC(MEMCPY, cuMemcpy2DAsync_v2, const CUDA_MEMCPY2D *copy)
ASYNC(MEMCPY, cuMemcpy3DAsync_v2, const CUDA_MEMCPY3D *copy)
ASYNC(MEMSET, cuMemsetD8Async, CUdeviceptr to, unsigned char value, size_t n)
ASYNC(MEMSET, cuMemsetD32Async, CUdeviceptr to, unsigned value, size_t n)
