// A library with a thread-local. With LOADER, it keeps the driver's function in a variable of the same name.
#include <dlfcn.h>
#include <stddef.h>

__thread unsigned long long address;

#ifdef LOADER
int (*cuInit)(unsigned), (*cuMemAlloc_v2)(unsigned long long *, size_t);
void *const table[] = {&cuInit, &cuMemAlloc_v2};

int use_driver(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  cuInit = dlsym(driver, "cuInit");
  *(void **)((void *const volatile *)table)[1] = dlsym(driver, "cuMemAlloc_v2");
  return cuInit(0) || cuMemAlloc_v2(&address, 512);
}
#else
int cuMemAlloc_v2(unsigned long long *, size_t);

int use_driver(void) { return cuMemAlloc_v2(&address, 512); }
#endif
