// Memory and graphs that are made again and again, and correct programs that look like it.
#include <sim.h>

#include "support.h"

enum { MIB = 1 << 20, STEPS = 60, SIZES = 50, CALL_MICROSECONDS = 500 };

static CUfunction scale;
static CUstream stream;
static CUdeviceptr weights;

static void compute(CUdeviceptr out) {
  CHECK(launch_scale(scale, stream, out, weights, 1));
  CHECK(cuStreamSynchronize(stream));
}

static void with_scratch(size_t bytes) {
  CUdeviceptr scratch = new_buffer(bytes);  // <- scratch
  compute(scratch);
  CHECK(cuMemFree(scratch));
}

static void buffer_each_step(void) {
  for (int step = 0; step < STEPS; step++) with_scratch(MIB);
}

static void ever_growing(void) {
  CUdeviceptr history = new_buffer(MIB);
  for (size_t step = 2; step < STEPS; step++) {
    CUdeviceptr longer = new_buffer(step * MIB);  // <- longer
    CHECK(launch_scale(scale, stream, longer, history, 1));
    CHECK(cuMemFree(history));
    history = longer;
  }
}

static void free_and_retry(void) {
  simSetDeviceMemory(100 * MIB);
  CUdeviceptr cached = new_buffer(60 * MIB), wanted;
  for (int step = 0; step < STEPS; step++) {
    while (cuMemAlloc(&wanted, 60 * MIB)) CHECK(cuMemFree(cached));  // <- retry
    compute(cached = wanted);
  }
}

static void pinned_each_step(void) {
  for (int step = 0; step < STEPS; step++) {
    void *staging;
    CHECK(cuMemHostAlloc(&staging, MIB, 0));  // <- pin
    CHECK(cuMemcpyHtoDAsync(weights, staging, MIB, stream));
    compute(weights);
    CHECK(cuMemFreeHost(staging));
  }
}

static void mapped_each_step(void) {
  const CUmemAllocationProp on_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                         .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
  CUdeviceptr arena;
  CHECK(cuMemAddressReserve(&arena, 2 * MIB, 0, 0, 0));
  for (int step = 0; step < STEPS; step++) {
    CUmemGenericAllocationHandle pages;
    CHECK(cuMemCreate(&pages, 2 * MIB, &on_device, 0));
    CHECK(cuMemMap(arena, 2 * MIB, 0, pages, 0));
    compute(arena);
    CHECK(cuMemUnmap(arena, 2 * MIB));  // <- unmap
    CHECK(cuMemRelease(pages));
  }
}

static void pooled_each_step(void) {
  for (int step = 0; step < STEPS; step++) {
    CUdeviceptr scratch;
    CHECK(cuMemAllocAsync(&scratch, MIB, stream));
    compute(scratch);
    CHECK(cuMemFreeAsync(scratch, stream));
  }
}

static void growth_at_start_up(void) {
  for (size_t layer = 1; layer < STEPS; layer++) compute(new_buffer(layer * MIB));
}

static void staging_at_start_up(void) {
  buffer_each_step();
  for (int step = 0; step < 20 * STEPS; step++) compute(weights);
}

static void candidates_tried_in_turn(void) {
  for (int candidate = 0; candidate < STEPS; candidate++) {
    scale = load_scale();
    for (int trial = 0; trial < 3; trial++) with_scratch(MIB);
  }
}

static CUgraphExec capture(int size) {
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(launch_scale(scale, stream, weights, weights, size));
  return finish_capture(stream);
}

static void replay(CUgraphExec exec) {
  CHECK(cuGraphLaunch(exec, stream));
  CHECK(cuStreamSynchronize(stream));
}

static void graph_for_each_shape(void) {
  for (int step = 0; step < STEPS; step++) replay(capture(step));  // <- new shape
}

static void graph_rebuilt_each_step(void) {
  for (int step = 0; step < STEPS; step++) {
    with_scratch(MIB);
    CUgraphExec exec = capture(step);  // <- rebuilt
    replay(exec);
    CHECK(cuGraphExecDestroy(exec));
  }
}

static void graph_updated_each_step(void) {
  CUgraphExec exec = capture(0);
  for (int step = 0; step < STEPS; step++) {
    CUgraph graph;
    CUgraphExecUpdateResultInfo info;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(launch_scale(scale, stream, weights, weights, step));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphExecUpdate(exec, graph, &info));
    CHECK(cuGraphDestroy(graph));
    replay(exec);
  }
}

// Each size is warmed up, captured and tried once; then requests come.
static void sizes_captured_at_start_up(void) {
  CUgraphExec graphs[SIZES];
  for (int size = 0; size < SIZES; size++) {
    with_scratch((size + 1) * MIB);
    replay(graphs[size] = capture(size));
  }
  for (int request = 0; request < 20; request++) replay(graphs[request * 7 % SIZES]);
}

static void sizes_benchmarked_in_turn(void) {
  for (int size = 0; size < SIZES; size++) {
    CUgraphExec exec = capture(size);
    for (int trial = 0; trial < 20; trial++) replay(exec);
    CHECK(cuGraphExecDestroy(exec));
  }
}

int main(int argc, char **argv) {
  static const Scenario scenarios[] = {
      SCENARIO(buffer_each_step),           SCENARIO(ever_growing),
      SCENARIO(free_and_retry),             SCENARIO(pinned_each_step),
      SCENARIO(mapped_each_step),           SCENARIO(pooled_each_step),
      SCENARIO(growth_at_start_up),         SCENARIO(staging_at_start_up),
      SCENARIO(candidates_tried_in_turn),   SCENARIO(graph_for_each_shape),
      SCENARIO(graph_rebuilt_each_step),    SCENARIO(graph_updated_each_step),
      SCENARIO(sizes_captured_at_start_up), SCENARIO(sizes_benchmarked_in_turn),
  };
  static const char *const slow_calls[] = {"cuMemAlloc", "cuMemHostAlloc", "cuMemCreate", "cuMemAllocAsync",
                                           "cuGraphInstantiateWithFlags"};
  for (size_t i = 0; i < COUNT(slow_calls); i++) simDelay(slow_calls[i], CALL_MICROSECONDS);
  start_cuda();
  scale = load_scale();
  stream = new_stream();
  weights = new_buffer(MIB);
  return run_scenario(scenarios, COUNT(scenarios), argc, argv);
}
