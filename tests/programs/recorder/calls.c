// One scenario for each family of calls. Each prints the values that its test looks for in the trace.
#include "support.h"

typedef struct {
  CUdeviceptr words[16];
} Large;

static void count_line(void *lines, CUlogLevel level, char *message, size_t length) { ++*(int *)lines; }

// The program's own callback hears of its own mistakes only.
static void own_log(void) {
  static int lines;
  start_cuda();
  CHECK(cuLogsRegisterCallback(count_line, &lines, NULL));
  CUfunction scale = load_scale();
  CHECK(launch_scale(scale, NULL, 0, 0, 1));
  PRINT(lines);
  EXPECT(CUDA_ERROR_INVALID_VALUE, cuFuncGetParamInfo(scale, 3, &(size_t){0}, &(size_t){0}));
  PRINT(lines);
}

static void arguments(void) {
  start_cuda();
  CUfunction kernel = load_function(PTX_HEADER ".entry mixed(.param .u32 n, .param .align 8 .b8 large[128]){ret;}", "mixed");
  struct {
    int n;
    Large large;
  } packed = {7, {{[0] = 12345, [3] = new_buffer(256) + 8, [4] = (CUdeviceptr)&packed}}};
  PRINT(packed.large.words[3]);
  void *separate[] = {&packed.n, &packed.large};
  CHECK(cuLaunchKernel(kernel, 2, 3, 4, 5, 6, 7, 0, NULL, separate, NULL));
  packed.large.words[0]++;
  size_t size = sizeof packed;
  void *extra[] = {(void *)1, &packed, (void *)2, &size, NULL};
  CHECK(cuLaunchKernel(kernel, 2, 3, 4, 5, 6, 7, 0, NULL, NULL, extra));
  CUlaunchConfig config = {2, 3, 4, 5, 6, 7, .hStream = new_stream()};
  CHECK(cuLaunchKernelEx(&config, kernel, separate, NULL));
}

// The second kernel gets the first one's handle, and has fewer parameters.
static void reused_handle(void) {
  start_cuda();
  CUlibrary library;
  CUkernel first, second;
  CHECK(cuLibraryLoadData(&library, SCALE_PTX, NULL, NULL, 0, NULL, NULL, 0));
  CHECK(cuLibraryGetKernel(&first, library, SCALE_NAME));
  CHECK(launch_scale((CUfunction)first, NULL, 0, 0, 1));
  CHECK(cuLibraryUnload(library));
  CHECK(cuLibraryLoadData(&library, strdup(PTX_HEADER ".entry bare(){ret;}"), NULL, NULL, 0, NULL, NULL, 0));
  CHECK(cuLibraryGetKernel(&second, library, "bare"));
  EXPECT(true, first == second);
  void *none[] = {NULL};
  CHECK(cuLaunchKernel((CUfunction)second, 1, 1, 1, 1, 1, 1, 0, NULL, none, NULL));
}

static void capture(void) {
  start_cuda();
  CUfunction scale = load_scale();
  CUdeviceptr buffer = new_buffer(256), temporary;
  CUstream stream = new_stream();
  CUgraph graph;
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  CHECK(cuMemAllocAsync(&temporary, 256, stream));
  CHECK(launch_scale(scale, stream, temporary, buffer, 1));
  CHECK(launch_scale(scale, NULL, buffer, buffer, 1));
  CHECK(cuEventRecord(new_event(), stream));
  CHECK(cuMemFreeAsync(temporary, stream));
  CHECK(cuStreamEndCapture(stream, &graph));
  CUgraphNode nodes[3];
  CHECK(cuGraphGetNodes(graph, nodes, &(size_t){COUNT(nodes)}));
  PRINT(graph);
  for (size_t i = 0; i < COUNT(nodes); i++) PRINT(nodes[i]);
}

static void failed_release(void) {
  start_cuda();
  CUdeviceptr buffer = new_buffer(256);
  CHECK(cuStreamBeginCapture(new_stream(), CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuMemFree(buffer));
}

static void explicit_graph(void) {
  CUcontext context = start_cuda();
  CUdeviceptr buffer = new_buffer(4096);
  int n = 1;
  CUgraph graph;
  CUgraphNode launch, copy;
  CUgraphExec exec;
  CHECK(cuGraphCreate(&graph, 0));
  CUDA_KERNEL_NODE_PARAMS kernel = {load_scale(), 1, 1, 1, 1, 1, 1, .kernelParams = (void *[]){&buffer, &buffer, &n}};
  CHECK(cuGraphAddKernelNode(&launch, graph, NULL, 0, &kernel));
  CUDA_MEMCPY3D rows = {.srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = buffer, .srcPitch = 64, .srcY = 2,
                        .srcXInBytes = 4, .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = buffer + 2048,
                        .dstPitch = 32, .WidthInBytes = 16, .Height = 3, .Depth = 1};
  CHECK(cuGraphAddMemcpyNode(&copy, graph, &launch, 1, &rows, context));
  CHECK(cuGraphInstantiate(&exec, graph, 0));
  n = 2;
  CHECK(cuGraphExecKernelNodeSetParams(exec, launch, &kernel));
  PRINT(buffer), PRINT(launch), PRINT(exec);
}

static void context_reset(void) {
  start_cuda();
  new_buffer(256);
  CHECK(cuDevicePrimaryCtxReset(0));
  start_cuda();
  new_buffer(256);
}

static void __attribute__((noinline)) helper(CUfunction scale) { CHECK(launch_scale(scale, NULL, 0, 0, 1)); }

// Two call sites that differ only far from the driver, at the same stack depth.
static void call_sites(void) {
  start_cuda();
  CUfunction scale = load_scale();
  for (int round = 0; round < 2; round++) {
    helper(scale);
    helper(scale);
  }
}

int main(int argc, char **argv) {
  Scenario scenarios[] = {SCENARIO(arguments),      SCENARIO(reused_handle), SCENARIO(capture),   SCENARIO(failed_release),
                          SCENARIO(explicit_graph), SCENARIO(context_reset), SCENARIO(call_sites), SCENARIO(own_log)};
  return run_scenario(scenarios, COUNT(scenarios), argc, argv);
}
