// A library for daemons.py.
#include <sched.h>
#include <stdatomic.h>

#include "support.h"

static atomic_int spinning;

void call_driver_forever(void) {
  start_cuda();
  cuCtxSynchronize();
  spinning++;
  for (;;) cuCtxSynchronize();
}

void wait_for_threads(int count) {
  while (spinning < count) sched_yield();
}
