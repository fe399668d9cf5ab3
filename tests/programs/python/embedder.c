// Uses the driver before it loads the libpython named by its argument, from Python, and after it has closed it again.
#include <dlfcn.h>

#include "support.h"

static void *python;
#define PYTHON(result, name, ...) ((result(*)(__VA_ARGS__))dlsym(python, #name))

static void *synchronize(void *self, void *arguments) {
  CHECK(cuCtxSynchronize());
  return PYTHON(void *, Py_BuildValue, const char *)("");
}

int main(int argc, char **argv) {
  static struct {
    const char *name;
    void *(*function)(void *, void *);
    int flags;
    const char *doc;
  } definition = {"synchronize", synchronize, 1, NULL};

  start_cuda();
  CHECK(cuCtxSynchronize());

  python = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  EXPECT(true, python != NULL);
  PYTHON(void, Py_Initialize, void)();
  void *module = PYTHON(void *, PyImport_AddModule, const char *)("__main__");
  void *function = PYTHON(void *, PyCMethod_New, void *, void *, void *, void *)(&definition, NULL, NULL, NULL);
  CHECK(PYTHON(int, PyObject_SetAttrString, void *, const char *, void *)(module, definition.name, function));
  // The library looks for a new interpreter once a clock tick.
  const char *script = "import time\ntime.sleep(0.02)\nsynchronize()\n";
  CHECK(PYTHON(int, PyRun_SimpleStringFlags, const char *, void *)(script, NULL));
  CHECK(PYTHON(int, Py_FinalizeEx, void)());
  CHECK(dlclose(python));

  CHECK(cuCtxSynchronize());
}
