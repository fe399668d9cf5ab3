// Another preload that hooks some of the same functions, and sets a fault handler before ours can run.
#include <dlfcn.h>

#include "work.h"

static void speak_and_die(int number) {
  say("neighbour's handler\n");
  signal(number, SIG_DFL);
}

__attribute__((constructor)) static void start(void) { signal(SIGSEGV, speak_and_die); }

int sigaction(int signal, const struct sigaction *action, struct sigaction *previous) {
  return ((__typeof__(&sigaction))dlsym(RTLD_NEXT, "sigaction"))(signal, action, previous);
}

pid_t waitpid(pid_t child, int *status, int options) {
  pid_t result = ((__typeof__(&waitpid))dlsym(RTLD_NEXT, "waitpid"))(child, status, options);
  say("neighbour's waitpid\n");
  return result;
}
