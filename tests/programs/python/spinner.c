// A library for daemons.py.
#include <sched.h>
#include <stdatomic.h>

#include "support.h"

static atomic_int spinning;
static atomic_long calls;

void call_driver_forever(void) {
  start_cuda();
  cuCtxSynchronize();
  spinning++;
  for (;; calls++) cuCtxSynchronize();
}

// Keeps the process alive after the interpreter has gone, until the threads have made more calls.
static void outlive_the_interpreter(void) {
  for (long enough = calls + 100; calls < enough;) sched_yield();
}

void wait_for_threads(int count) {
  while (spinning < count) sched_yield();
  atexit(outlive_the_interpreter);
}
