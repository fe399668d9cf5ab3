// A stand-in for libcupti, over the simulated driver. Its records have the sizes and offsets of NVIDIA's headers.
//
// A kernel takes 1 us, a memset 2 us, a copy 3 us, and a replay its nodes' sum. VERSION is its API version.
// SIM_CUPTI=refuses makes it fail to start, and SIM_CUPTI=hangs makes it hang in a flush.
#include <dlfcn.h>
#include <sim.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

#include "support.h"

enum { COPY = 1, FILL = 2, DRIVER_CALL = 4, KERNEL = 10, REPLAY = 51 };
enum { STREAM_NUMBER = 7, GRAPH_NUMBER = 2, EXEC_NUMBER = 3, BUSY = 39, NO_MORE = 12 };

typedef struct {
  unsigned kind, size, start, device, stream, correlation, graph, node, name, nanoseconds;
} Layout;

static const Layout kernel = {KERNEL, VERSION < 130000 ? 208 : 216, 16, 40, 48, 92, 156, 144, 104, 1000};
static const Layout fill = {FILL, 88, 16, 32, 40, 44, 72, 64, 0, 2000};
static const Layout copy = {COPY, 96, 16, 32, 40, 44, 72, 64, 0, 3000};
static const Layout replay = {REPLAY, 56, 8, 24, 36, 4, 28, 0, 0, 0};
static const char *const call_names[] = {NULL, "cuInit", "cuGraphLaunch", "cuLaunchKernel", "cuMemsetD8Async", "cuMemcpyDtoDAsync_v2"};

static void (*request)(uint8_t **, size_t *, size_t *);
static void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t);
static uint8_t *buffer;
static size_t capacity, filled;
static uint64_t kinds, calls, gpu_free_at;
static uint32_t correlation;
static bool capturing;
static const Layout *nodes[16];
static unsigned node_count;

#define PUT(record, offset, type, value) memcpy(record + offset, &(type){value}, sizeof(type))

static bool told(const char *to) { return getenv("SIM_CUPTI") && !strcmp(getenv("SIM_CUPTI"), to); }

static uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void deliver(void) {
  if (buffer) complete(NULL, 0, buffer, capacity, filled);
  buffer = NULL;
}

static uint8_t *new_record(unsigned kind, unsigned size) {
  size_t record_limit;
  if (filled + size > capacity) deliver();
  if (!buffer) filled = 0, request(&buffer, &capacity, &record_limit);
  uint8_t *record = memset(buffer + filled, 0xff, size);
  PUT(record, 0, uint32_t, kind);
  filled += size;
  return record;
}

static void run(const Layout *layout, unsigned nanoseconds, uint32_t graph, uint64_t node) {
  if (!(kinds >> layout->kind & 1)) return;
  uint8_t *record = new_record(layout->kind, layout->size);
  uint64_t earliest = now() + 1000, start = gpu_free_at > earliest ? gpu_free_at : earliest;
  gpu_free_at = start + nanoseconds;
  PUT(record, layout->start, uint64_t, start);
  PUT(record, layout->start + 8, uint64_t, gpu_free_at);
  PUT(record, layout->device, uint32_t, 0);
  PUT(record, layout->stream, uint32_t, STREAM_NUMBER);
  PUT(record, layout->correlation, uint32_t, correlation);
  PUT(record, layout->graph, uint32_t, graph);
  if (layout->node) PUT(record, layout->node, uint64_t, node);
  if (layout->name) PUT(record, layout->name, const char *, SCALE_NAME);
}

// As in the real one, a call's record follows those of its work.
static CUresult launch(unsigned call, const Layout *work) {
  uint64_t start = now();
  correlation++;
  if (capturing) {
    nodes[node_count++] = work;
  } else if (work != &replay) {
    run(work, work->nanoseconds, 0, 0);
  } else {
    unsigned total = 0;
    for (unsigned i = 0; i < node_count; total += nodes[i++]->nanoseconds)
      run(nodes[i], nodes[i]->nanoseconds, EXEC_NUMBER, (uint64_t)EXEC_NUMBER << 32 | i);
    run(&replay, total, EXEC_NUMBER, 0);
  }
  if (calls >> call & 1) {
    uint8_t *record = new_record(DRIVER_CALL, 40);
    PUT(record, 8, uint64_t, start);
    PUT(record, 16, uint64_t, now());
    PUT(record, 32, uint32_t, correlation);
  }
  return CUDA_SUCCESS;
}

static CUresult on_replay(void) { return launch(2, &replay); }
static CUresult on_kernel(void) { return launch(3, &kernel); }
static CUresult on_fill(void) { return launch(4, &fill); }
static CUresult on_copy(void) { return launch(5, &copy); }
static CUresult on_capture_begin(void) { return capturing = true, node_count = 0; }
static CUresult on_capture_end(void) { return capturing = false; }

// Tells a test what state a profiler finds.
static int report(const char *function) {
  printf("%s: %s\n", function, kinds || calls || buffer ? "in use" : "free");
  return 0;
}

// Only the copy that came first can have the driver.
int cuptiSubscribe(void) { return !request && getenv("SIM_CUPTI_ATTACHED") ? BUSY : report(__func__); }
int cuptiActivityRegisterTimestampCallback(void) { return report(__func__); }
int cuptiFinalize(void) { return report(__func__); }

int cuptiActivityRegisterCallbacks(void *on_request, void *on_complete) {
  if (told("refuses")) return BUSY;
  request = on_request, complete = on_complete;
  setenv("SIM_CUPTI_ATTACHED", "1", true);
  simIntercept("cuGraphLaunch", on_replay);
  simIntercept("cuLaunchKernel", on_kernel);
  simIntercept("cuMemsetD8Async", on_fill);
  simIntercept("cuMemcpyDtoDAsync", on_copy);
  simIntercept("cuStreamBeginCapture", on_capture_begin);
  simIntercept("cuStreamEndCapture", on_capture_end);
  // The real one uses the driver too, which must not show in the trace.
  CUresult (*create_stream)(CUstream *, unsigned) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuStreamCreate");
  create_stream(&(CUstream){0}, CU_STREAM_NON_BLOCKING);
  return report(__func__);
}

int cuptiActivityFlushAll(uint32_t flags) {
  while (told("hangs")) pause();
  deliver();
  return 0;
}

int cuptiActivityGetNextRecord(uint8_t *start, size_t size, uint32_t **record) {
  const Layout *layouts[] = {&kernel, &fill, &copy, &replay, &(Layout){.kind = DRIVER_CALL, .size = 40}};
  uint8_t *next = start;
  for (size_t i = 0; *record && i < COUNT(layouts); i++)
    if (layouts[i]->kind == **record) next = (uint8_t *)*record + layouts[i]->size;
  *record = (uint32_t *)next;
  return next < start + size ? 0 : NO_MORE;
}

int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char **name) {
  return domain != 1 || id >= COUNT(call_names) ? 1 : (*name = call_names[id], 0);
}

int cuptiActivityEnable(uint32_t kind) { return kinds |= 1ull << kind, 0; }
int cuptiActivityDisable(uint32_t kind) { return kinds &= ~(1ull << kind), 0; }
int cuptiActivityEnableDriverApi(uint32_t id, uint8_t on) { return calls = (calls & ~(1 << id)) | on << id, 0; }
int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) { return *count = 0; }
int cuptiGetResultString(int result, const char **name) { return *name = "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS", 0; }
int cuptiGetVersion(uint32_t *version) { return *version = VERSION, 0; }
int cuptiGetTimestamp(uint64_t *time) { return *time = now(), 0; }
int cuptiGetGraphExecId(void *exec, uint32_t *id) { return *id = EXEC_NUMBER, 0; }
int cuptiGetGraphNodeId(void *node, uint64_t *id) { return *id = (uint64_t)GRAPH_NUMBER << 32 | (node_count - 1), 0; }
