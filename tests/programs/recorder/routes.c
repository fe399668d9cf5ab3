// Makes the same calls by the route that the argument names. With -DLINKED it is linked against the driver, and as a
// shared object it can then be run by the route "plugin".
#include <dlfcn.h>

#include "support.h"

static const char *route;
static void *driver;

static void *find(const char *name, const char *symbol) {
  if (!strcmp(route, "dlsym")) return dlsym(driver, symbol);
  if (!strcmp(route, "default")) return dlsym(RTLD_DEFAULT, symbol);
  // Like the CUDA runtime, which first asks cuGetProcAddress for itself.
  __typeof__(cuGetProcAddress_v2) *get = dlsym(driver, "cuGetProcAddress_v2");
  CHECK(get("cuGetProcAddress", (void **)&get, 13000, 0, NULL));
  void *function;
  CHECK(get(name, &function, 13000, strstr(symbol, "_pt") ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0, NULL));
  return function;
}

#ifdef LINKED
#define DRIVER(name, suffix) name##suffix
#else
#define DRIVER(name, suffix) ((__typeof__(name##suffix) *)find(#name, #name #suffix))
#endif

int main(int argc, char **argv) {
  route = argv[1];
  // Like a Python extension: loaded locally, and the driver with it.
  if (!strcmp(route, "plugin"))
    return ((__typeof__(main) *)dlsym(dlopen(argv[2], RTLD_NOW | RTLD_LOCAL), "main"))(2, (char *[]){"", "linked"});
  driver = dlopen("libcuda.so.1", RTLD_NOW | (strcmp(route, "default") ? RTLD_LOCAL : RTLD_GLOBAL));
  CUcontext context;
  CUdeviceptr buffer;
  CHECK(DRIVER(cuInit, )(0));
  CHECK(DRIVER(cuDevicePrimaryCtxRetain, )(&context, 0));
  CHECK(DRIVER(cuCtxSetCurrent, )(context));
  CHECK(DRIVER(cuMemAlloc, _v2)(&buffer, 4096));
  CHECK(DRIVER(cuMemsetD8Async, )(buffer, 1, 4096, NULL));
  CHECK(DRIVER(cuMemsetD8Async, _ptsz)(buffer, 1, 4096, NULL));
  CHECK(DRIVER(cuMemcpyDtoD, _v2_ptds)(buffer, buffer + 2048, 16));
  CHECK(DRIVER(cuCtxSynchronize, _v2)(context));
  CHECK(DRIVER(cuMemFree, _v2)(buffer));
  return dlerror() != NULL;
}
