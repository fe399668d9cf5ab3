// The inner loop of bench/cpu.rs, as a library that Python calls.
#include <time.h>

#include "support.h"

// Like ATen's kernels: a count, a functor, and either three pointers or a large struct that holds them.
#define KERNEL(bytes) \
  PTX_HEADER ".entry op(.param .u32 n, .param .u64 functor, .param .align 8 .b8 data[" #bytes "]){ret;}"

static double thread_nanoseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

// Returns the CPU time of one launch, in nanoseconds.
double launch_loop(int launches, bool large) {
  start_cuda();
  CUfunction kernel = load_function(large ? KERNEL(1024) : KERNEL(24), "op");
  CUstream stream = new_stream();
  CUdeviceptr arena = new_buffer(1 << 20), functor = 1, data[128] = {0};
  int n = 1024;
  double start = thread_nanoseconds();
  for (int i = 0; i < launches; i++) {
    for (int operand = 0; operand < 3; operand++) data[operand] = arena + (i + operand) % 251 * 512;
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 128, 1, 1, 0, stream, (void *[]){&n, &functor, data}, NULL));
  }
  return (thread_nanoseconds() - start) / launches;
}
