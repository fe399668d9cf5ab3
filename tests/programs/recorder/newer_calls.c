// The calls of recent CUDA releases. Each scenario prints the values that its test looks for in the trace.
#include <dlfcn.h>
#include <newer.h>

#include "support.h"

static void green_context(void) {
  CUcontext primary = start_cuda(), converted;
  CUevent event = new_event();
  CUgreenCtx green;
  CUstream stream;
  CHECK(cuGreenCtxCreate(&green, NULL, 0, 0));
  CHECK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
  CHECK(cuGreenCtxRecordEvent(green, event));
  CHECK(cuCtxWaitEvent(primary, event));
  CHECK(cuCtxRecordEvent(primary, event));
  CHECK(cuGreenCtxWaitEvent(green, event));
  CHECK(cuCtxFromGreenCtx(&converted, green));
  CHECK(cuCtxSetCurrent(converted));
  new_buffer(256);
  CHECK(cuCtxSetCurrent(primary));
  CHECK(cuGreenCtxDestroy(green));
  PRINT(event);
}

static void launch_attributes(void) {
  start_cuda();
  CUfunction scale = load_scale();
  CUdeviceptr buffer = new_buffer(256);
  CUlaunchAttribute attributes[] = {{CU_LAUNCH_ATTRIBUTE_PRIORITY, {.flag = 1}},
                                    {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT, {.event = new_event()}},
                                    {CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT, {.event = new_event()}},
                                    {CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, {.flag = 1}}};
  CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, new_stream(), attributes, COUNT(attributes)};
  CUgraph graph;
  CUgraphNode node;
  CHECK(cuStreamBeginCapture(config.hStream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(cuLaunchKernelEx(&config, scale, (void *[]){&buffer, &buffer, &(int){1}}, NULL));
  CHECK(cuStreamEndCapture(config.hStream, &graph));
  CHECK(cuGraphGetNodes(graph, &node, &(size_t){1}));
  CHECK(cuGraphKernelNodeSetAttribute(node, attributes[0].id, &attributes[0].value));
  CHECK(cuGraphKernelNodeSetAttribute(node, attributes[3].id, &attributes[3].value));
  PRINT(attributes[1].value.event), PRINT(attributes[2].value.event), PRINT(node);
}

static void nothing(void *data) {}

static void stream_work(void) {
  start_cuda();
  CUstream stream = new_stream();
  CUdeviceptr to = new_buffer(1 << 16), from = new_buffer(1 << 16);
  CHECK(cuLaunchHostFunc_v2(stream, nothing, NULL, 0));
  CHECK(cuMemcpyWithAttributesAsync(to, from, 48, NULL, stream));
  CUDA_MEMCPY3D_BATCH_OP slabs = {.src = {OPERAND_POINTER, from},
                                  .dst = {OPERAND_POINTER, to, .rowLength = 32, .layerHeight = 8},
                                  .width = 16, .height = 3, .depth = 2};
  CHECK(cuMemcpy3DWithAttributesAsync(&slabs, 0, stream));
  CUDA_MEMCPY3D face = {.srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = from, .srcPitch = 64, .srcHeight = 1,
                        .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = to, .dstPitch = 64, .dstHeight = 8,
                        .dstY = 7, .WidthInBytes = 64, .Height = 1, .Depth = 20};
  CHECK(cuMemcpy3DAsync(&face, stream));
  CUstreamMemOpAtomicReductionParams sum = {CU_STREAM_MEM_OP_ATOMIC_REDUCTION, .dataType = 1, .address = to + 8};
  CHECK(cuStreamBatchMemOp_v2(stream, 1, &sum, 0));
  PRINT(to), PRINT(from);
}

static CUgraphNode add_node(CUgraph graph, CUgraphNodeParams params) {
  CUgraphNode node;
  CHECK(cuGraphAddNode_v3(&node, graph, NULL, NULL, 0, &params));
  return node;
}

static void nodes(void) {
  start_cuda();
  CUdeviceptr to = new_buffer(256), from = new_buffer(256);
  CUgraph graph, child;
  CHECK(cuGraphCreate(&graph, 0));
  CHECK(cuGraphCreate(&child, 0));
  CUdeviceptr destinations[] = {to, to + 64}, sources[] = {from, from + 64};
  size_t sizes[] = {8, 16};
  CUgraphNodeParams batch = {(int)CU_GRAPH_NODE_TYPE_MEMCPY_BATCH,
                             .reserved1 = {2, (intptr_t)destinations, (intptr_t)sources, (intptr_t)sizes}};
  CUgraphNode batch_node = add_node(graph, batch);
  CUDA_FABRIC_COPY_BATCH_OP put = {.src = {OPERAND_POINTER, from}, .dst = {OPERAND_LOGICAL_ENDPOINT, 5}, .size = 24};
  add_node(graph, (CUgraphNodeParams){(int)CU_GRAPH_NODE_TYPE_FABRIC_CPY_BATCH, .reserved1 = {1, (intptr_t)&put}});
  CUgraphNodeParams moved = {CU_GRAPH_NODE_TYPE_GRAPH, .reserved1 = {(intptr_t)child, CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE}};
  CUgraphNode child_node = add_node(graph, moved);
  sizes[1] = 32;
  CHECK(cuGraphNodeSetParams_v2(batch_node, &batch));
  PRINT(to), PRINT(from), PRINT(batch_node), PRINT(child_node), PRINT(child);
}

static void recapture(void) {
  start_cuda();
  CUstream stream = new_stream();
  CUgraph graph;
  CHECK(cuGraphCreate(&graph, 0));
  CHECK(cuStreamBeginRecaptureToGraph(stream, CU_STREAM_CAPTURE_MODE_RELAXED, graph, NULL, NULL));
  CHECK(launch_scale(load_scale(), stream, 0, 0, 1));
  CHECK(cuStreamEndCapture(stream, &graph));
  PRINT(graph);
}

static void shared_events(void) {
  start_cuda();
  CUevent exported = new_event(), imported;
  CUipcEventHandle handle;
  CHECK(cuIpcGetEventHandle(&handle, exported));
  CHECK(cuIpcOpenEventHandle(&imported, handle));
  PRINT(exported), PRINT(imported);
}

static void unmodelled(void) {
  start_cuda();
  CUstream stream = new_stream();
  CUresult (*future)(CUstream, double) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemsetD8Async_v99");
  for (int call = 0; call < 2; call++) {
    CHECK(cuMemDiscardBatchAsync(&(CUdeviceptr){new_buffer(256)}, &(size_t){256}, 1, 0, stream));
    CHECK(future(stream, 0.5));
  }
}

int main(int argc, char **argv) {
  Scenario scenarios[] = {SCENARIO(green_context), SCENARIO(launch_attributes), SCENARIO(stream_work),
                          SCENARIO(nodes),         SCENARIO(recapture),         SCENARIO(shared_events),
                          SCENARIO(unmodelled)};
  return run_scenario(scenarios, COUNT(scenarios), argc, argv);
}
