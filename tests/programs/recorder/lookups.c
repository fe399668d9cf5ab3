// Prints what dlsym and dlerror answer. With -DLIBRARY it is the shared object that the program loads.
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

static void show(const char *who, void *handle, const char *name) {
  errno = 77;
  void *found = dlsym(handle, name);
  int kept = errno;
  const char *error = dlerror();
  printf("%s %s: %s, %s, errno %d\n", who, name, found ? "found" : "missing", error ? strstr(error, "undefined") : "-", kept);
}

static void show_all(void) {
  const char *names[] = {"cuInit", "cuLaunchKernel", "cuCtxRecordEvent", "nvrtcCompileProgram", "plugin_only", "qsort"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    show("default", RTLD_DEFAULT, names[i]);
    show("next", RTLD_NEXT, names[i]);
    show("program", dlopen(NULL, RTLD_NOW), names[i]);
  }
}

#ifdef LIBRARY
void plugin_only(void) { show_all(); }
#else
int main(int argc, char **argv) {
  show_all();
  // The plugin finds itself only if the loader still knows who is asking.
  ((void (*)(void))dlsym(dlopen(argv[1], RTLD_NOW | RTLD_LOCAL), "plugin_only"))();
  show("driver", dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), "cuInit");
  show("driver", dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), "cuCtxRecordEvent");
  show_all();
  dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
  show_all();
}
#endif
