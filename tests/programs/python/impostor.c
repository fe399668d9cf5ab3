// Claims to be the Python version in its argument, with a thread state that would crash a reader.
#include "support.h"

static const char *version;
char PyCode_Type[512], _PyRuntime[1024];

const char *Py_GetVersion(void) { return version; }
void *PyGILState_GetThisThreadState(void) { return (void *)8; }
int _Py_IsFinalizing(void) { return 0; }

int main(int argc, char **argv) {
  version = argv[1];
  start_cuda();
  CHECK(cuCtxSynchronize());
}
