// Asks the driver what each call does while a capture is open: by capture mode, from the capturing thread and from
// another. Prints sim/capture-matrix.tsv, or with an argument only that row, counted from 0.
#include "support.h"

#define PTX PTX_HEADER ".visible .entry k(.param .u64 p){ret;}\n"
#define GRANULE (2 << 20)
#define PAGE 4096

static const char *const calls[] = {
#define X(name, expression) name,
#include "capture_matrix.def"
#undef X
};

static const struct Setting {
  bool blocking_stream;
  CUstreamCaptureMode mode;
  const char *name;
} settings[] = {
    {false, CU_STREAM_CAPTURE_MODE_GLOBAL, "non_blocking\tglobal"},
    {false, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, "non_blocking\tthread_local"},
    {false, CU_STREAM_CAPTURE_MODE_RELAXED, "non_blocking\trelaxed"},
    {true, CU_STREAM_CAPTURE_MODE_GLOBAL, "blocking\tglobal"},
};

// Made once.
static CUcontext context;
static CUfunction kernel;
static CUdeviceptr buffer;
static void *pinned;
static char pageable[PAGE];
static CUgraph graph;
static CUgraphExec exec;
static CUmemoryPool pool;
static CUmemGenericAllocationHandle backing;
static const CUmemAllocationProp on_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .location.type = CU_MEM_LOCATION_TYPE_DEVICE};

// Made for each row.
static CUstream capturing, other;
static CUevent captured_event, outside_event, later_event;

// What the call under test may destroy or use up.
static struct {
  CUdeviceptr buffer, mapped, unmapped;
  void *pinned, *registered, *unregistered;
  CUmodule module;
  CUlibrary library;
  CUgraph graph;
  CUgraphExec exec;
  CUstream stream;
  CUevent event;
} spare;

// Where it puts its results.
static struct {
  CUdeviceptr address;
  size_t size, other_size;
  void *host;
  float milliseconds;
  CUmodule module;
  CUlibrary library;
  CUstream stream;
  CUevent event;
  CUgraphExec exec;
  CUmemGenericAllocationHandle backing;
  const char *name;
  unsigned long long id;
  CUstreamCaptureStatus status;
  CUresult result;
} out;

static char first_log_line[400];

static void on_log(void *data, CUlogLevel level, char *message, size_t length) {
  if (first_log_line[0]) return;
  snprintf(first_log_line, sizeof first_log_line, "%.*s", (int)length, message);
  for (char *c = first_log_line; (c = strpbrk(c, "\n\t"));) *c = ' ';
}

static void host_function(void *data) {}
static void stream_callback(CUstream stream, CUresult status, void *data) {}

static CUresult launch(CUstream stream) {
  void *arguments[] = {&buffer};
  return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
}

static CUresult fork_with_work(void) {
  CHECK(cuStreamWaitEvent(other, captured_event, 0));
  return launch(other);
}

static CUresult allocate_while_relaxed(void) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  CHECK(cuThreadExchangeStreamCaptureMode(&mode));
  CUresult result = cuMemAlloc(&out.address, PAGE);
  CHECK(cuThreadExchangeStreamCaptureMode(&mode));
  return result;
}

static void *make_call(void *call) {
  size_t index = 0;
  CHECK(cuCtxSetCurrent(context));
#define X(name, expression) \
  if (index++ == *(size_t *)call) out.result = expression;
#include "capture_matrix.def"
  return NULL;
}

static void set_up(void) {
  context = start_cuda();
  CHECK(cuLogsRegisterCallback(on_log, NULL, NULL));
  buffer = new_buffer(1 << 16);
  CHECK(cuMemAllocHost(&pinned, PAGE));
  kernel = load_function(PTX, "k");
  CHECK(cuDeviceGetDefaultMemPool(&pool, 0));
  CHECK(cuMemCreate(&backing, GRANULE, &on_device, 0));
  CUstream stream = new_stream();
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(launch(stream));
  CHECK(cuStreamEndCapture(stream, &graph));
  CHECK(cuGraphInstantiate(&exec, graph, 0));
}

static void make_spares(const char *call) {
  if (strstr(call, "cuMemFreeAsync")) {
    CHECK(cuMemAllocAsync(&spare.buffer, PAGE, other));
  } else if (strstr(call, "cuMemFree")) {
    spare.buffer = new_buffer(PAGE);
    CHECK(cuMemAllocHost(&spare.pinned, PAGE));
  } else if (strstr(call, "egister")) {
    spare.registered = aligned_alloc(PAGE, PAGE);
    spare.unregistered = aligned_alloc(PAGE, PAGE);
    CHECK(cuMemHostRegister(spare.registered, PAGE, 0));
  } else if (strstr(call, "Unload")) {
    CHECK(cuModuleLoadData(&spare.module, PTX));
    CHECK(cuLibraryLoadData(&spare.library, PTX, NULL, NULL, 0, NULL, NULL, 0));
  } else if (strstr(call, "Destroy")) {
    spare.stream = new_stream();
    spare.event = new_event();
    CHECK(cuGraphClone(&spare.graph, graph));
    CHECK(cuGraphInstantiate(&spare.exec, graph, 0));
  } else if (strstr(call, "cuMemMap") || strstr(call, "cuMemUnmap")) {
    CHECK(cuMemAddressReserve(&spare.mapped, GRANULE, 0, 0, 0));
    CHECK(cuMemAddressReserve(&spare.unmapped, GRANULE, 0, 0, 0));
    CHECK(cuMemMap(spare.mapped, GRANULE, 0, backing, 0));
  }
}

static const char *short_name(CUresult result) {
  const char *name;
  CHECK(cuGetErrorName(result, &name));
  return result ? name + strlen("CUDA_ERROR_") : "ok";
}

static void print_row(size_t call, const struct Setting *setting, bool from_another_thread) {
  CHECK(cuStreamCreate(&capturing, setting->blocking_stream ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING));
  other = new_stream();
  captured_event = new_event();
  CHECK(cuEventRecord(outside_event = new_event(), other));
  CHECK(cuEventRecord(later_event = new_event(), other));
  make_spares(calls[call]);
  CHECK(cuCtxSynchronize());

  CHECK(cuStreamBeginCapture(capturing, setting->mode));
  CHECK(launch(capturing));
  CHECK(cuEventRecord(captured_event, capturing));
  first_log_line[0] = '\0';
  if (from_another_thread)
    run_on_another_thread(make_call, &call);
  else
    make_call(&call);
  char logged[sizeof first_log_line];
  strcpy(logged, first_log_line);
  CUstreamCaptureStatus status;
  CHECK(cuStreamIsCapturing(capturing, &status));
  CUgraph captured = NULL;
  CUresult end = cuStreamEndCapture(capturing, &captured);

  static const char *const statuses[] = {"none", "active", "invalidated"};
  printf("%s\t%s\t%s\t%s\t%s\t%s\t%s\n", calls[call], setting->name,
         from_another_thread ? "other_thread" : "same_thread", short_name(out.result), statuses[status],
         short_name(end), logged);
  if (captured) cuGraphDestroy(captured);
  cuStreamDestroy(capturing);
  cuStreamDestroy(other);
}

int main(int argc, char **argv) {
  set_up();
  if (argc == 1) puts("call\tcapturing_stream\tmode\tcaller\treturns\tcapture_after\tend_capture\tdriver_log");
  size_t rows_per_call = 2 * COUNT(settings);
  for (size_t row = 0; row < COUNT(calls) * rows_per_call; row++)
    if (argc == 1 || row == strtoul(argv[1], NULL, 10))
      print_row(row / rows_per_call, &settings[row % rows_per_call / 2], row % 2);
}
