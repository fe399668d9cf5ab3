// Stands in for PyTorch's libraries: their symbols and layouts, called the way that they call each other.
// Written with no Python headers, for `on_torch.py` to drive through ctypes.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

#define NAMED(symbol) __asm__(symbol)

// How often the functions behind the hooks were reached.
int real_calls;

void report_memory(size_t address, int64_t change, size_t allocated, size_t reserved, uint16_t device)
    NAMED("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void report_memory(size_t address, int64_t change, size_t allocated, size_t reserved, uint16_t device) { real_calls++; }

void report_out_of_memory(int64_t bytes, size_t allocated, size_t reserved, uint16_t device)
    NAMED("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");
void report_out_of_memory(int64_t bytes, size_t allocated, size_t reserved, uint16_t device) { real_calls++; }

// With its hidden parameters it has eight, so the last lie on the stack.
long execute(long result, long engine, long roots, long inputs, long keep, long create, long accumulate, long outputs)
    NAMED("_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_");
long execute(long result, long engine, long roots, long inputs, long keep, long create, long accumulate, long outputs) {
  return result + outputs;
}

void check_failed(const char *function, const char *file, unsigned line, const char **message)
    NAMED("_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE");
void check_failed(const char *function, const char *file, unsigned line, const char **message) { real_calls++; }

void change_memory(size_t address, int64_t change, int device) { report_memory(address, change, 0, 0, device); }
void run_out_of_memory(int device) { report_out_of_memory(300, 100, 200, device); }
long backward(void) { return execute(1, 2, 3, 4, 5, 6, 7, 80); }
void fail(const char *message) { check_failed("function", "file", 1, &message); }

typedef struct {
  size_t data;
  void (*deleter)(void *);
  void *context;
  uint8_t device_type;
} DataPtr;

// ---- Tensors, laid out as in 2.11.

typedef struct {
  size_t header[2];
  DataPtr pointer;
} Storage;

typedef struct Tensor {
  void (**table)(struct Tensor *);
  size_t counts;
  Storage *storage;
  size_t others[4];
  void *python_object;
} Tensor;

void delete_tensor(Tensor *tensor) NAMED("_ZN3c1010TensorImplD0Ev");
void delete_tensor(Tensor *tensor) {
  free(tensor->storage);
  tensor->python_object = (void *)8;  // Crashes whoever still counts its references.
}

void release_resources(Tensor *tensor) NAMED("_ZN3c1010TensorImpl17release_resourcesEv");
void release_resources(Tensor *tensor) {}

void (*tensor_table[])(Tensor *) NAMED("_ZTVN3c1010TensorImplE") = {0, 0, 0, delete_tensor, release_resources};

void wrap(Tensor **tensor) NAMED("_Z16THPVariable_WrapRKN2at10TensorBaseE");
void wrap(Tensor **tensor) {}

Tensor *make_tensor(size_t address, int device, void *python_object) {
  Tensor *tensor = calloc(1, sizeof *tensor);
  *tensor = (Tensor){.table = tensor_table + 2, .storage = calloc(1, sizeof(Storage))};
  tensor->storage->pointer = (DataPtr){.data = address, .device_type = device};
  wrap(&tensor);
  tensor->python_object = python_object;
  return tensor;
}

void drop_tensor(Tensor *tensor) { tensor->table[1](tensor); }

// ---- A pinned cache with one block.

static struct {
  pthread_mutex_t mutex;
  size_t size, address;
} block = {.size = 1024, .address = 0x7000};

static void free_block(void *context) { real_calls += context == &block; }

static DataPtr allocate_block(void *allocator, size_t bytes) {
  return bytes ? (DataPtr){block.address, free_block, &block, 0} : (DataPtr){.deleter = free_block};
}

typedef DataPtr (*Allocate)(void *, size_t);
static Allocate allocator_table[64] = {[4] = allocate_block}, *allocator = allocator_table + 2;

Allocate **host_allocator(int8_t device) NAMED("_ZN2at16getHostAllocatorEN3c1010DeviceTypeE");
Allocate **host_allocator(int8_t device) { return &allocator; }

void pin_and_drop(size_t bytes) {
  Allocate **object = host_allocator(1);
  DataPtr pointer = (*object)[2](object, bytes);
  if (pointer.context) pointer.deleter(pointer.context);
}
