// Stands in for the extensions of CuPy's memory pool. It declares the little that it needs of Python's stable ABI.
#include <stddef.h>

typedef struct {
  size_t header[2];
  long ptr, size;
} Block;

typedef struct {
  size_t header[2];
  Block *block;
} Pointer;

typedef struct {
  int number;
  void *value;
} Slot;

typedef struct {
  const char *name;
  int size, item_size;
  unsigned flags;
  Slot *slots;
} Spec;

typedef struct {
  const char *name;
  int type;
  size_t offset;
  int flags;
  const char *doc;
} Member;

typedef struct {
  const char *name;
  void *(*function)(void *, void *);
  int flags;
  const char *doc;
} Method;

typedef struct {
  size_t header[5];
  const char *name, *doc;
  long size;
  Method *methods;
  void *others[4];
} Module;

enum { SLOT_ALLOC = 47, SLOT_DEALLOC = 52, SLOT_MEMBERS = 72, IMMUTABLE = 1 << 8, MEMBER_LONG = 2, ONE_ARGUMENT = 8 };

void *PyModule_Create2(Module *, int), *PyType_FromSpec(Spec *), *PyType_GetSlot(void *, int);
void Py_DecRef(void *), PyObject_Free(void *);
int PyModule_AddObjectRef(void *, const char *, void *);
long PyLong_AsLong(void *);

static void *block_type, *pointer_type;
int blocks_in_use;

static void *new_object(void *type) { return ((void *(*)(void *, long))PyType_GetSlot(type, SLOT_ALLOC))(type, 0); }

// A block's address is 0x100 times its size.
static void *allocate(void *module, void *size) {
  Block *block = new_object(block_type);
  block->size = PyLong_AsLong(size);
  block->ptr = 0x100 * block->size;
  Pointer *pointer = new_object(pointer_type);
  pointer->block = block;
  blocks_in_use++;
  return pointer;
}

static void destroy_block(Block *block) {
  blocks_in_use -= block->ptr != 0;
  PyObject_Free(block);
}

static void destroy_pointer(Pointer *pointer) {
  Py_DecRef(pointer->block);
  PyObject_Free(pointer);
}

static void *add_type(void *module, const char *name, int size, void *destroy, Member *members) {
  Slot slots[] = {{SLOT_DEALLOC, destroy}, {members ? SLOT_MEMBERS : 0, members}, {0}};
  void *type = PyType_FromSpec(&(Spec){"cupy.cuda.memory.StandIn", size, 0, IMMUTABLE, slots});
  PyModule_AddObjectRef(module, name, type);
  return type;
}

void *PyInit_memory(void) {
  static Member members[] = {{.name = "ptr", MEMBER_LONG, offsetof(Block, ptr)},
                             {.name = "size", MEMBER_LONG, offsetof(Block, size)},
                             {0}};
  static Method methods[] = {{"allocate", allocate, ONE_ARGUMENT, NULL}, {0}};
  static Module definition = {.header = {1}, .name = "memory", .size = -1, .methods = methods};
  void *module = PyModule_Create2(&definition, 3);
  block_type = add_type(module, "PooledMemory", sizeof(Block), destroy_block, members);
  pointer_type = add_type(module, "MemoryPointer", sizeof(Pointer), destroy_pointer, NULL);
  return module;
}

void *PyInit_memory_hook(void) {
  static Module definition = {.header = {1}, .name = "memory_hook", .size = -1};
  return PyModule_Create2(&definition, 3);
}
