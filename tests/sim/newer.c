// Calls of recent CUDA releases, reached by linking or dlsym only. They are weak, so a test may link its own.
#include "driver.h"
#include "include/newer.h"

#define WEAK __attribute__((weak)) CUresult

struct GreenContext {
  CUcontext context;
};

WEAK cuGreenCtxCreate(CUgreenCtx *green, void *resources, CUdevice device, unsigned flags) {
  ENTER(LOCKED);
  *green = malloc(sizeof **green);
  TRY(cuCtxCreate_v2(&(*green)->context, 0, device));
  return cuCtxPopCurrent_v2(NULL);
}

WEAK cuGreenCtxDestroy(CUgreenCtx green) { return cuCtxDestroy_v2(green->context); }

WEAK cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green) {
  *context = green->context;
  return CUDA_SUCCESS;
}

WEAK cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx green, unsigned flags, int priority) {
  return cuStreamCreate(stream, flags);
}

WEAK cuCtxRecordEvent(CUcontext context, CUevent event) {
  ENTER(LOCKED);
  REQUIRE(is_live(context) && is_live(event), INVALID_HANDLE);
  return check_no_capture_at_all();
}

WEAK cuCtxWaitEvent(CUcontext context, CUevent event) { return cuCtxRecordEvent(context, event); }
WEAK cuGreenCtxRecordEvent(CUgreenCtx green, CUevent event) { return cuCtxRecordEvent(green->context, event); }
WEAK cuGreenCtxWaitEvent(CUgreenCtx green, CUevent event) { return cuCtxRecordEvent(green->context, event); }

WEAK cuIpcGetEventHandle(CUipcEventHandle *handle, CUevent event) {
  ENTER(LOCKED);
  REQUIRE(is_live(event), INVALID_HANDLE);
  return CUDA_SUCCESS;
}

WEAK cuIpcOpenEventHandle(CUevent *event, CUipcEventHandle handle) { return cuEventCreate(event, 0); }

WEAK cuLaunchHostFunc_v2(CUstream s, CUhostFn function, void *data, unsigned mode) {
  return cuLaunchHostFunc(s, function, data);
}

WEAK cuMemcpyWithAttributesAsync(CUdeviceptr to, CUdeviceptr from, size_t n, void *attributes, CUstream s) {
  return cuMemcpyAsync(to, from, n, s);
}

WEAK cuMemcpy3DWithAttributesAsync(CUDA_MEMCPY3D_BATCH_OP *copy, unsigned long long flags, CUstream s) {
  return cuMemcpyAsync(copy->dst.ptr, copy->src.ptr, copy->width, s);
}

WEAK cuMemDiscardBatchAsync(CUdeviceptr *ranges, size_t *sizes, size_t n, unsigned long long flags, CUstream s) {
  ENTER(LOCKED);
  TRY(use_stream(&s));
  return check_not_capturing(s);
}

WEAK cuStreamBatchMemOp_v2(CUstream s, unsigned n, void *operations, unsigned flags) {
  ENTER(HOT);
  return submit(s, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP);
}

WEAK cuStreamBeginRecaptureToGraph(CUstream s, CUstreamCaptureMode mode, CUgraph graph, void *callback, void *data) {
  ENTER(LOCKED);
  REQUIRE(is_live(graph), INVALID_VALUE);
  graph->count = 0;
  return cuStreamBeginCaptureToGraph(s, graph, NULL, NULL, 0, mode);
}

WEAK cuGraphAddNode_v3(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges,
                       size_t n, CUgraphNodeParams *params) {
  return cuGraphAddNode_v2(node, graph, after, edges, n, params);
}

WEAK cuGraphNodeSetParams_v2(CUgraphNode node, CUgraphNodeParams *params) {
  ENTER(LOCKED);
  REQUIRE(is_live(node) && node->type == params->type, INVALID_VALUE);
  return CUDA_SUCCESS;
}

WEAK cuGraphKernelNodeSetAttribute(CUgraphNode node, int attribute, const CUlaunchAttributeValue *value) {
  ENTER(LOCKED);
  REQUIRE(is_live(node) && node->type == CU_GRAPH_NODE_TYPE_KERNEL, INVALID_VALUE);
  return CUDA_SUCCESS;
}

// A version that no header has, and so no hook.
__attribute__((visibility("default"))) WEAK cuMemsetD8Async_v99(CUstream s, double value) {
  return value == 0.5 ? cuStreamQuery(s) : CUDA_ERROR_INVALID_VALUE;
}
