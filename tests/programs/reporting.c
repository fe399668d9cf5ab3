// Small programs for the tests of the command: one that is correct, and one with an error in an inlined function.
#include "support.h"

static inline __attribute__((always_inline)) void wait_for(CUstream stream) {
  cuStreamSynchronize(stream);  // <- sync
}

static __attribute__((noinline)) void capture_step(bool synchronize) {
  start_cuda();
  CUfunction scale = load_scale();
  CUstream stream = new_stream();
  CUdeviceptr buffer = new_buffer(1024);
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(launch_scale(scale, stream, buffer, buffer, 256));
  if (synchronize) {
    wait_for(stream);  // <- caller
    CUgraph graph;
    cuStreamEndCapture(stream, &graph);
    return;
  }
  CUgraphExec exec = finish_capture(stream);
  for (int step = 0; step < 3; step++) CHECK(cuGraphLaunch(exec, stream));
  CHECK(cuStreamSynchronize(stream));
}

static void correct(void) { capture_step(false); }

static void broken(void) { capture_step(true); }

int main(int argc, char **argv) {
  const Scenario scenarios[] = {SCENARIO(correct), SCENARIO(broken)};
  return run_scenario(scenarios, COUNT(scenarios), argc, argv);
}
