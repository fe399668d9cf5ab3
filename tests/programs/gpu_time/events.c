// Replays for the default mode to time.
#include <signal.h>
#include <sim.h>
#include <unistd.h>

#include "support.h"

static CUstream stream;
static CUfunction scale;
static int records;

static CUresult count_record(void) { return records++, CUDA_SUCCESS; }

static void begin(void) {
  start_cuda();
  // Of graphs that are first replayed in quick succession, not all are timed.
  usleep(5000);
  scale = load_scale(), stream = new_stream();
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(launch_scale(scale, stream, 0, 0, 1));
}

static void replay(CUgraphExec exec, int times, unsigned microseconds) {
  simSetReplayTime(microseconds * 1000ull);
  while (times--) CHECK(cuGraphLaunch(exec, stream));
  CHECK(cuStreamSynchronize(stream));
}

static void long_and_short(void) {
  begin();
  CUgraphExec long_graph = finish_capture(stream);
  for (int step = 0; step < 1000; step++) replay(long_graph, 1, 5000);
  begin();
  CUgraphExec short_graph = finish_capture(stream);
  for (int step = 0; step < 1000; step++) replay(short_graph, 1, 100);
}

static void allocating(void) {
  CUdeviceptr scratch;
  begin();
  CHECK(cuMemAllocAsync(&scratch, 64, stream));
  CHECK(cuMemFreeAsync(scratch, stream));
  replay(finish_capture(stream), 10, 5000);
}

// The event node lies in a child graph.
static void signalling(void) {
  CUgraph child, graph;
  CUgraphNode node;
  CUgraphExec exec;
  begin();
  CHECK(cuEventRecordWithFlags(new_event(), stream, CU_EVENT_RECORD_EXTERNAL));
  CHECK(cuStreamEndCapture(stream, &child));
  CHECK(cuGraphCreate(&graph, 0));
  CHECK(cuGraphAddChildGraphNode(&node, graph, NULL, 0, child));
  CHECK(cuGraphInstantiate(&exec, graph, 0));
  simIntercept("cuEventRecord", count_record);
  replay(exec, 10, 5000);
  EXPECT(0, records);
  begin();
  replay(finish_capture(stream), 3, 5000);
}

// The GPU is far behind while another stream captures, and catches up afterwards.
static void beside_a_capture(void) {
  begin();
  CUgraphExec exec = finish_capture(stream);
  simSetBusy(true);
  replay(exec, 2, 5000);
  CUstream other = new_stream();
  CHECK(cuStreamBeginCapture(other, CU_STREAM_CAPTURE_MODE_GLOBAL));
  for (int launch = 0; launch < 50; launch++) CHECK(cuGraphLaunch(exec, stream));
  finish_capture(other);
  simSetBusy(false);
  CHECK(cuCtxSynchronize());
}

static void after_reset(void) {
  begin();
  CUgraphExec exec = finish_capture(stream);
  replay(exec, 3, 5000);
  CHECK(cuGraphLaunch(exec, stream));
  CHECK(cuDevicePrimaryCtxReset(0));
  begin();
  replay(finish_capture(stream), 3, 5000);
}

static void crash(void) {
  begin();
  replay(finish_capture(stream), 10, 5000);
  abort();
}

static void wait_to_be_killed(void) {
  begin();
  replay(finish_capture(stream), 10, 5000);
  pause();
}

int main(int argc, char **argv) {
  Scenario scenarios[] = {SCENARIO(long_and_short), SCENARIO(allocating), SCENARIO(signalling),        SCENARIO(crash),
                          SCENARIO(after_reset),    SCENARIO(beside_a_capture), SCENARIO(wait_to_be_killed)};
  return run_scenario(scenarios, COUNT(scenarios), argc, argv);
}
