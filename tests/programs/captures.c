// Captures that break or miss work, and correct ones that look like them.
#include <semaphore.h>
#include <sim.h>

#include "support.h"

enum { BYTES = 4096 };

static CUfunction scale;
static CUstream stream, side;
static CUdeviceptr input, hidden, output, unrelated;

static void begin(CUstreamCaptureMode mode) { CHECK(cuStreamBeginCapture(stream, mode)); }

static void begin_and_launch(void) {
  begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
  CHECK(launch_scale(scale, stream, hidden, input, 1));
}

static void end_broken(CUresult expected) {
  CUgraph graph;
  EXPECT(expected, cuStreamEndCapture(stream, &graph));
}

static void end_and_replay(void) {
  CUgraphExec exec = finish_capture(stream);
  CHECK(cuCtxSynchronize());
  CHECK(cuGraphLaunch(exec, stream));
  CHECK(cuStreamSynchronize(stream));
}

static void wait_for_stream(CUstream waiter, CUstream awaited) {
  CUevent event = new_event();
  CHECK(cuEventRecord(event, awaited));
  CHECK(cuStreamWaitEvent(waiter, event, 0));
}

static void sync_in_capture(void) {
  static float value;
  for (int attempt = 0; attempt < 3; attempt++) {
    begin_and_launch();
    CHECK(cuMemcpyDtoHAsync(&value, hidden, sizeof value, stream));
    cuStreamSynchronize(stream);  // <- sync
    launch_scale(scale, stream, output, hidden, 1);
    cuMemFree(unrelated);
    end_broken(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }
}

static void harmless_failure_first(void) {
  CUevent event = new_event();
  float milliseconds;
  begin_and_launch();
  CHECK(cuEventRecord(event, stream));
  EXPECT(CUDA_ERROR_CAPTURED_EVENT, cuEventElapsedTime(&milliseconds, event, event));
  cuMemAlloc(&unrelated, BYTES);  // <- allocation
  end_broken(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

static void never_ended(void) {
  begin_and_launch();
  cuCtxSynchronize();  // <- device sync
}

static void unknown_call(void) {
  begin_and_launch();
  simInvalidateCapture(stream);
  launch_scale(scale, stream, output, hidden, 1);  // <- noticed
  end_broken(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

static void *pin_memory(void *unused) {
  void *staging;
  start_cuda();
  cuMemHostAlloc(&staging, BYTES, 0);  // <- pin
  return NULL;
}

static sem_t capture_broken, capture_ended;

// Breaks the capture, but returns only after the capturing thread has seen the consequences.
static CUresult refuse_slowly(void) {
  simInvalidateCapture(stream);
  sem_post(&capture_broken);
  sem_wait(&capture_ended);
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

static void cause_returns_last(void) {
  pthread_t thread;
  sem_init(&capture_broken, 0, 0);
  sem_init(&capture_ended, 0, 0);
  simIntercept("cuMemHostAlloc", refuse_slowly);
  begin_and_launch();
  CHECK(pthread_create(&thread, NULL, pin_memory, NULL));
  sem_wait(&capture_broken);
  launch_scale(scale, stream, output, hidden, 1);
  end_broken(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  sem_post(&capture_ended);
  CHECK(pthread_join(thread, NULL));
}

static void *break_own_capture(void *unused) {
  CUgraph graph;
  start_cuda();
  CHECK(cuStreamBeginCapture(side, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  cuMemAlloc(&unrelated, BYTES);  // <- own allocation
  EXPECT(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(side, &graph));
  return NULL;
}

static void one_of_two_captures_breaks(void) {
  begin(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  CHECK(launch_scale(scale, stream, output, input, 1));
  run_on_another_thread(break_own_capture, NULL);
  end_and_replay();
}

static void *end_capture(void *unused) {
  CUgraph graph;
  start_cuda();
  cuStreamEndCapture(stream, &graph);  // <- foreign end
  return NULL;
}

static void ended_by_another_thread(void) {
  begin_and_launch();
  run_on_another_thread(end_capture, NULL);
}

static void *sync_as_autograd(void *unused) {
  pthread_setname_np(pthread_self(), "pt_autograd_0");
  start_cuda();
  CHECK(launch_scale(scale, stream, output, hidden, 1));
  cuStreamSynchronize(stream);
  return NULL;
}

static void autograd_thread_syncs(void) {
  begin_and_launch();
  run_on_another_thread(sync_as_autograd, NULL);
  end_broken(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

static void joined_too_early(void) {
  CUstream well_behaved = new_stream();
  begin_and_launch();
  wait_for_stream(well_behaved, stream);
  CHECK(launch_scale(scale, well_behaved, unrelated, hidden, 1));  // <- innocent
  wait_for_stream(side, well_behaved);                             // <- fork
  CHECK(launch_scale(scale, side, output, hidden, 1));
  wait_for_stream(stream, side);
  CHECK(launch_scale(scale, side, output, output, 1));  // <- dangling
  end_broken(CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

static void kernel_on_default_stream(void) {
  begin_and_launch();
  CHECK(launch_scale(scale, NULL, output, hidden, 1));  // <- eager kernel
  end_and_replay();
}

static void memset_on_default_stream(void) {
  begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
  CHECK(cuMemsetD32(output, 0, BYTES / 4));  // <- eager memset
  CHECK(launch_scale(scale, stream, output, input, 1));
  end_and_replay();
}

// Its name says nothing about which pointer it writes.
static CUfunction load_opaque(void) {
  return load_function(PTX_HEADER ".entry opaque(.param .u64 a, .param .u64 b, .param .u32 n){ret;}", "opaque");
}

static void opaque_kernels(CUstream eager_stream, CUdeviceptr eager_output) {
  CUfunction opaque = load_opaque();
  CUdeviceptr buffers[] = {input, hidden, output, unrelated};
  for (size_t i = 0; i < COUNT(buffers); i++) CHECK(cuMemsetD32(buffers[i], 0, BYTES / 4));
  begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
  CHECK(launch_scale(opaque, stream, hidden, input, 1));
  CHECK(launch_scale(opaque, eager_stream, eager_output, input, 1));  // <- opaque
  CHECK(launch_scale(opaque, stream, output, hidden, 1));
  end_and_replay();
}

static void opaque_kernel_feeds_the_graph(void) { opaque_kernels(side, hidden); }
static void opaque_kernel_shares_an_input(void) { opaque_kernels(side, unrelated); }

static void everything_on_another_stream(void) {
  begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
  CHECK(launch_scale(scale, side, output, input, 1));  // <- wrong stream
  end_and_replay();
}

static void empty_graph_never_launched(void) {
  begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
  finish_capture(stream);
}

static void unrelated_eager_work(void) {
  begin_and_launch();
  CHECK(launch_scale(scale, side, unrelated, input, 1));
  end_and_replay();
}

// What a careful library does on first use.
static void table_uploaded_on_first_use(void) {
  static float values[BYTES / sizeof(float)];
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  begin_and_launch();
  CHECK(cuThreadExchangeStreamCaptureMode(&mode));
  CUdeviceptr table = new_buffer(BYTES);
  CHECK(cuMemcpyHtoDAsync(table, values, BYTES, side));
  CHECK(cuStreamSynchronize(side));
  CHECK(cuThreadExchangeStreamCaptureMode(&mode));
  CHECK(launch_scale(scale, stream, output, table, 1));
  end_and_replay();
}

static void generated_kernel(void) {
  char source[256];
  snprintf(source, sizeof source, PTX_HEADER ".entry fused_%d(.param .u64 a, .param .u64 b, .param .u32 n){ret;}", 7);
  begin_and_launch();
  CUfunction fused = load_function(source, "fused_7");  // <- generated
  CHECK(launch_scale(fused, stream, output, hidden, 1));
  end_and_replay();
}

static void lazily_loaded_kernel(void) {
  begin_and_launch();
  CHECK(launch_scale(load_scale(), stream, output, hidden, 1));
  end_and_replay();
}

int main(int argc, char **argv) {
  static const Scenario scenarios[] = {
      SCENARIO(sync_in_capture),
      SCENARIO(harmless_failure_first),
      SCENARIO(never_ended),
      SCENARIO(unknown_call),
      SCENARIO(cause_returns_last),
      SCENARIO(one_of_two_captures_breaks),
      SCENARIO(ended_by_another_thread),
      SCENARIO(autograd_thread_syncs),
      SCENARIO(joined_too_early),
      SCENARIO(kernel_on_default_stream),
      SCENARIO(memset_on_default_stream),
      SCENARIO(opaque_kernel_feeds_the_graph),
      SCENARIO(opaque_kernel_shares_an_input),
      SCENARIO(everything_on_another_stream),
      SCENARIO(empty_graph_never_launched),
      SCENARIO(unrelated_eager_work),
      SCENARIO(table_uploaded_on_first_use),
      SCENARIO(generated_kernel),
      SCENARIO(lazily_loaded_kernel),
  };
  start_cuda();
  scale = load_scale();
  stream = new_stream(), side = new_stream();
  input = new_buffer(BYTES), hidden = new_buffer(BYTES), output = new_buffer(BYTES), unrelated = new_buffer(BYTES);
  return run_scenario(scenarios, COUNT(scenarios), argc, argv);
}
