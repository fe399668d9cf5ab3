// Driver calls that a test can count.
#pragma once
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

// Makes `count` calls of cuMemsetD8.
static inline void fill(int count) {
  start_cuda();
  CUdeviceptr buffer = new_buffer(64);
  for (int i = 0; i < count; i++) CHECK(cuMemsetD8(buffer, 0, 64));
}

static inline void say(const char *text) { EXPECT((int)strlen(text), write(STDOUT_FILENO, text, strlen(text))); }

static __attribute__((noinline, unused)) void write_to(volatile void *address) {
  *(volatile char *)address = 1;  // the fault
}

static inline int status_of(pid_t child) {
  int status;
  EXPECT(child, waitpid(child, &status, 0));
  return status;
}
