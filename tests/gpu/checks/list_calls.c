// Injected by the driver, it has CUPTI list the program's driver calls in the file $LIST_CALLS_IN, one a line.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { DRIVER_DOMAIN = 1 };

// The start of CUpti_CallbackData.
typedef struct {
  int is_exit;
  const char *function;
} Call;

static int list;

static void on_call(void *unused, int domain, unsigned id, const Call *call) {
  // What the driver calls on its own behalf is not the program's.
  static __thread int depth;
  if (call->is_exit) {
    depth -= depth > 0;
  } else if (depth++ == 0) {
    char line[128];
    if (write(list, line, snprintf(line, sizeof line, "%.120s\n", call->function)) < 0) abort();
  }
}

int InitializeInjection(void) {
  void *cupti = dlopen(CUPTI, RTLD_NOW), *subscriber;
  if (!cupti) abort();
  int (*subscribe)(void **, void *, void *) = dlsym(cupti, "cuptiSubscribe");
  int (*enable)(unsigned, void *, int) = dlsym(cupti, "cuptiEnableDomain");
  list = open(getenv("LIST_CALLS_IN"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  if (list < 0 || subscribe(&subscriber, on_call, NULL) || enable(1, subscriber, DRIVER_DOMAIN)) abort();
  return 1;
}
