// Memory of every kind. Device addresses come from a range that the host cannot touch; the lowest free one is
// handed out first, so freed addresses come back at once.
#include <sys/mman.h>

#include "driver.h"

#define ADDRESS_SPACE (256ULL << 30)
#define ALIGNMENT 512
#define GRANULE (2 << 20)

typedef enum { DEVICE, STREAM_ORDERED, GRAPH_OWNED, RESERVED, PINNED, REGISTERED } Kind;

typedef struct {
  CUdeviceptr address;
  size_t bytes;
  Kind kind;
} Range;

typedef struct {
  Object object;
  size_t bytes;
} Backing;

// Sorted by address.
static Range *ranges;
static size_t range_count;
static CUdeviceptr device_base;
static size_t device_used;
static atomic_size_t device_total = 80ULL << 30;
static Object *free_backings;

void simSetDeviceMemory(size_t bytes) { device_total = bytes; }

static size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

static void insert(Range range) {
  ranges = realloc(ranges, (range_count + 1) * sizeof *ranges);
  size_t at = range_count++;
  for (; at && ranges[at - 1].address > range.address; at--) ranges[at] = ranges[at - 1];
  ranges[at] = range;
}

static Range *containing(CUdeviceptr address) {
  for (size_t i = 0; i < range_count; i++)
    if (address - ranges[i].address < ranges[i].bytes) return &ranges[i];
  return NULL;
}

static CUresult charge(size_t bytes) {
  REQUIRE(bytes <= device_total && device_used <= device_total - bytes, OUT_OF_MEMORY);
  device_used += bytes;
  return CUDA_SUCCESS;
}

static CUresult allocate(CUdeviceptr *address, size_t bytes, Kind kind) {
  REQUIRE(address && bytes, INVALID_VALUE);
  if (!device_base) device_base = (CUdeviceptr)mmap(NULL, ADDRESS_SPACE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(device_base != (CUdeviceptr)MAP_FAILED && bytes < ADDRESS_SPACE, OUT_OF_MEMORY);
  size_t alignment = bytes >= GRANULE ? GRANULE : ALIGNMENT;
  CUdeviceptr start = round_up(device_base, GRANULE);
  for (size_t i = 0; i < range_count && ranges[i].address < start + bytes; i++)
    if (ranges[i].address >= device_base) start = round_up(ranges[i].address + ranges[i].bytes, alignment);
  REQUIRE(start + bytes <= device_base + ADDRESS_SPACE, OUT_OF_MEMORY);
  if (kind != RESERVED) TRY(charge(bytes));
  insert((Range){start, bytes, kind});
  *address = start;
  return CUDA_SUCCESS;
}

// Ends the range that starts at `address`, whose kind must lie between `first` and `last`.
static CUresult release(CUdeviceptr address, Kind first, Kind last) {
  Range *range = containing(address);
  if (!range || range->address != address || range->kind < first || range->kind > last)
    return fail_saying(CUDA_ERROR_INVALID_VALUE, "Virtual address 0x%016llx does not refer to an active allocation",
                       address);
  if (range->kind < RESERVED) device_used -= range->bytes;
  if (range->kind == PINNED) munmap((void *)address, range->bytes);
  memmove(range, range + 1, (ranges + --range_count - range) * sizeof *range);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
  ENTER(LOCKED);
  TRY(check_potentially_unsafe());
  return allocate(address, bytes, DEVICE);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element) {
  ENTER(LOCKED);
  *pitch = round_up(width, ALIGNMENT);
  return cuMemAlloc_v2(address, *pitch * height);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
  ENTER(LOCKED);
  return cuMemAlloc_v2(address, bytes);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  ENTER(LOCKED);
  TRY(check_potentially_unsafe());
  return address ? release(address, DEVICE, GRAPH_OWNED) : CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **address, size_t bytes) {
  ENTER(LOCKED);
  return cuMemHostAlloc(address, bytes, 0);
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  ENTER(LOCKED);
  TRY(check_potentially_unsafe());
  void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED, OUT_OF_MEMORY);
  insert((Range){(CUdeviceptr)pages, bytes, PINNED});
  *address = pages;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address) {
  ENTER(LOCKED);
  TRY(check_potentially_unsafe());
  return release((CUdeviceptr)address, PINNED, PINNED);
}

CUresult cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags) {
  ENTER(LOCKED);
  TRY(check_potentially_unsafe());
  REQUIRE(bytes && !containing((CUdeviceptr)address), INVALID_VALUE);
  insert((Range){(CUdeviceptr)address, bytes, REGISTERED});
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address) {
  ENTER(LOCKED);
  TRY(check_potentially_unsafe());
  return release((CUdeviceptr)address, REGISTERED, REGISTERED);
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
  ENTER(LOCKED);
  *total = device_total;
  *available = *total > device_used ? *total - device_used : 0;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  ENTER(LOCKED);
  Range *range = containing(address);
  REQUIRE(range && attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE, INVALID_VALUE);
  *(CUmemorytype *)value = range->kind >= PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
  static Object default_pool = {.live = true};
  *pool = (CUmemoryPool)&default_pool;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
  ENTER(LOCKED);
  return check_potentially_unsafe();
}

CUresult allocate_for_graph(CUdeviceptr *address, size_t bytes) { return allocate(address, bytes, GRAPH_OWNED); }

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
  ENTER(LOCKED);
  TRY(use_stream(&stream));
  TRY(stream->capture ? capture_work(stream, CU_GRAPH_NODE_TYPE_MEM_ALLOC) : check_potentially_unsafe());
  return allocate(address, bytes, stream->capture ? GRAPH_OWNED : STREAM_ORDERED);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream stream) {
  ENTER(LOCKED);
  return cuMemAllocAsync(address, bytes, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  ENTER(LOCKED);
  TRY(use_stream(&stream));
  if (stream->capture) {
    TRY(release(address, GRAPH_OWNED, GRAPH_OWNED));
    return capture_work(stream, CU_GRAPH_NODE_TYPE_MEM_FREE);
  }
  TRY(check_potentially_unsafe());
  return release(address, DEVICE, GRAPH_OWNED);
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  ENTER(LOCKED);
  return allocate(address, bytes, RESERVED);
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  ENTER(LOCKED);
  return release(address, RESERVED, RESERVED);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *prop,
                     unsigned long long flags) {
  ENTER(LOCKED);
  REQUIRE(prop && bytes && bytes % GRANULE == 0, INVALID_VALUE);
  TRY(charge(bytes));
  Backing *backing = new_object(&free_backings, sizeof *backing);
  backing->bytes = bytes;
  *handle = (CUmemGenericAllocationHandle)backing;
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  ENTER(LOCKED);
  Backing *backing = (Backing *)handle;
  REQUIRE(is_live(backing), INVALID_VALUE);
  device_used -= backing->bytes;
  delete_object(&free_backings, backing);
  return CUDA_SUCCESS;
}

static CUresult check_reserved(CUdeviceptr address, size_t bytes) {
  Range *range = containing(address);
  REQUIRE(range && range->kind == RESERVED && address + bytes <= range->address + range->bytes, INVALID_VALUE);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
  ENTER(LOCKED);
  REQUIRE(is_live((Backing *)handle), INVALID_VALUE);
  return check_reserved(address, bytes);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  ENTER(LOCKED);
  return check_reserved(address, bytes);
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access, size_t count) {
  ENTER(LOCKED);
  return check_reserved(address, bytes);
}
