// Another tool's preload, which reaches the driver through its own handle.
#include <dlfcn.h>

#include "support.h"

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  puts("other preload");
  __typeof__(cuMemAlloc) *real = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2");
  return real(address, bytes);
}
