// A C++ exception that passes through a hook. Built with -DDRIVER, it is the driver that throws it.
extern "C" int cuInit(unsigned flags);
extern "C" int cuMemAlloc_v2(unsigned long *address, unsigned long bytes);

#ifdef DRIVER
int cuInit(unsigned) { return 0; }
int cuMemAlloc_v2(unsigned long *, unsigned long) { throw 0; }
#else
int main() {
  unsigned long address;
  cuInit(0);
  try {
    cuMemAlloc_v2(&address, 1);
  } catch (int status) {
    return status;
  }
  return 1;
}
#endif
