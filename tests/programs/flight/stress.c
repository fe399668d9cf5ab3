// usage: stress THREADS ROUNDS CALLS. In each round, each thread makes CALLS driver calls and starts a child.
// A forked child makes one call of its own; the others run `true`.
#include <spawn.h>

#include "work.h"

static int rounds, calls;

static pid_t start_child(int round) {
  char *command[] = {"true", NULL};
  pid_t child;
  if (round % 4 == 0) {
    CHECK(posix_spawnp(&child, command[0], NULL, NULL, command, environ));
  } else if (round % 4 == 1) {
    if (!(child = vfork())) _exit(execvp(command[0], command));
  } else if (!(child = fork())) {
    cuMemsetD8(0, 0, 0);
    _exit(0);
  }
  return child;
}

static void *work(void *unused) {
  for (int round = 0; round < rounds; round++) {
    pid_t child = start_child(round);
    fill(calls);
    EXPECT(0, status_of(child));
  }
  return NULL;
}

int main(int argc, char **argv) {
  pthread_t threads[atoi(argv[1])];
  rounds = atoi(argv[2]), calls = atoi(argv[3]);
  start_cuda();
  for (size_t i = 0; i < COUNT(threads); i++) CHECK(pthread_create(&threads[i], NULL, work, NULL));
  for (size_t i = 0; i < COUNT(threads); i++) CHECK(pthread_join(threads[i], NULL));
}
