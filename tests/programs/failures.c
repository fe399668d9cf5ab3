// Programs that run out of memory or fault on the GPU.
#include <sim.h>

#include "support.h"

enum { MIB = 1 << 20, BYTES = 4096 };

static CUfunction scale;
static CUstream stream;
static CUdeviceptr input, output;

static void leak_until_full(void) {
  CUdeviceptr kept;
  simSetDeviceMemory(100 * MIB);
  for (int step = 0; step < 9; step++) CHECK(launch_scale(scale, stream, new_buffer(10 * MIB), input, 1));  // <- leak
  EXPECT(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc(&kept, 20 * MIB));  // <- last straw
}

static void halved_until_it_fits(void) {
  CUdeviceptr batch;
  simSetDeviceMemory(100 * MIB);
  for (size_t bytes = 1024 * MIB; cuMemAlloc(&batch, bytes);) bytes /= 2;
  for (int step = 0; step < 10; step++) CHECK(launch_scale(scale, stream, batch, input, 1));
}

static void freed_and_retried_once(void) {
  CUdeviceptr cached = new_buffer(60 * MIB), wanted;
  simSetDeviceMemory(100 * MIB);
  while (cuMemAlloc(&wanted, 60 * MIB)) CHECK(cuMemFree(cached));
}

static void report_the_fault(void) {
  simFault(CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT(CUDA_ERROR_ILLEGAL_ADDRESS, cuStreamSynchronize(stream));  // <- surfaces
  EXPECT(CUDA_ERROR_ILLEGAL_ADDRESS, launch_scale(scale, stream, output, input, 1));
  EXPECT(CUDA_ERROR_ILLEGAL_ADDRESS, cuMemFree(output));
}

static void kernel_faults(void) {
  CHECK(launch_scale(scale, stream, output, input, 1));  // <- innocent
  CHECK(cuStreamSynchronize(stream));
  CHECK(launch_scale(scale, stream, output, input, 1 << 30));  // <- too long
  report_the_fault();
}

static void kernel_uses_freed_memory(void) {
  CHECK(cuMemFree(input));                               // <- early free
  CHECK(launch_scale(scale, stream, output, input, 1));  // <- dangling
  for (int step = 0; step < 100; step++) CHECK(launch_scale(scale, stream, output, output, 1));
  report_the_fault();
}

static void replay_with_an_old_input(void) {
  static char indices[BYTES];
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(launch_scale(scale, stream, output, input, 1));
  CUgraphExec exec = finish_capture(stream);
  for (int step = 0; step < 5; step++) {
    CHECK(cuStreamSynchronize(stream));
    if (step < 4) CHECK(cuMemcpyHtoDAsync(input, indices, BYTES, stream));  // <- refresh
    CHECK(cuGraphLaunch(exec, stream));                                     // <- replay
  }
  report_the_fault();
}

int main(int argc, char **argv) {
  static const Scenario scenarios[] = {
      SCENARIO(leak_until_full), SCENARIO(halved_until_it_fits),     SCENARIO(freed_and_retried_once),
      SCENARIO(kernel_faults),   SCENARIO(kernel_uses_freed_memory), SCENARIO(replay_with_an_old_input),
  };
  start_cuda();
  scale = load_scale();
  stream = new_stream();
  input = new_buffer(BYTES), output = new_buffer(BYTES);
  return run_scenario(scenarios, COUNT(scenarios), argc, argv);
}
