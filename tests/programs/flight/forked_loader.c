// Forks children that load a library, while other threads keep the recorder looking through the loaded ones.
#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

#define FORKS 400
#define HUNG_SECONDS 20

static atomic_bool done;

static void *load_modules(void *unused) {
  start_cuda();
  while (!done) {
    CUmodule module;
    CHECK(cuModuleLoadData(&module, SCALE_PTX));
    CHECK(cuModuleUnload(module));
  }
  return unused;
}

int main(void) {
  start_cuda();
  pthread_t threads[4];
  for (size_t i = 0; i < COUNT(threads); i++) CHECK(pthread_create(&threads[i], NULL, load_modules, NULL));
  for (int i = 0; i < FORKS; i++) {
    pid_t child = fork();
    if (child == 0) {
      alarm(HUNG_SECONDS);
      _exit(dlopen("libresolv.so.2", RTLD_LAZY) == NULL);
    }
    int status;
    EXPECT(child, waitpid(child, &status, 0));
    EXPECT(0, status);
  }
  done = true;
  for (size_t i = 0; i < COUNT(threads); i++) CHECK(pthread_join(threads[i], NULL));
}
