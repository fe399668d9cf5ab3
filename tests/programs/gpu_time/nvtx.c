// Finds a tool the way NVTX's headers do, prints which, and annotates a few calls.
#include <dlfcn.h>
#include <stdint.h>

#include "support.h"

extern char **environ;

static void (*mark)(const char *), (*end)(uint64_t);
static uint64_t (*start)(const char *);
static int (*push)(const char *), (*pop)(void);
static void *core[16] = {[2] = &mark, [5] = &start, [7] = &end, [9] = &push, [11] = &pop};

static int module_table(int module, void ***table, unsigned *length) {
  if (module != 1) return 0;
  *table = core, *length = COUNT(core);
  return 1;
}

static const void *export_table(uint32_t id) {
  static const struct {
    size_t size;
    void *function;
  } callbacks = {sizeof callbacks, module_table};
  return id == 1 ? &callbacks : NULL;
}

int main(void) {
  start_cuda();
  const char *tool = getenv("NVTX_INJECTION64_PATH");
  for (char **entry = environ; *entry; entry++)
    if (!strncmp(*entry, "NVTX_", 5)) printf("in the environment: ");
  printf("%s\n", tool ? strrchr(tool, '/') + 1 : "no tool");
  void *library = tool ? dlopen(tool, RTLD_LAZY) : NULL;
  if (!library) return 0;
  EXPECT(1, ((int (*)(void *))dlsym(library, "InitializeInjectionNvtx2"))(export_table));

  pop();
  push("step");
  uint64_t loading = start("loading");
  push("allocate");
  new_buffer(64);
  pop();
  mark("done");
  pop();
  end(loading);
  push("never ended");
}
