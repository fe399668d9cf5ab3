// usage: faults SCENARIO DUMP. Runs gather.cu's launches, and plays the driver's part in a fault or a hang: it writes
// gather.core, with this process's addresses in it, where the driver has been told to.
#include <dlfcn.h>
#include <dumps.h>
#include <elf.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support.h"

#define GATHER "_Z6gatherPfPKfPKli"
#define GATHER_PTX \
  PTX_HEADER ".visible .entry " GATHER "(.param .u64 out, .param .u64 table, .param .u64 rows, .param .u32 step){ret;}\n"

// Types of section, and places in their entries.
enum { REGISTERS = 5, CONTEXTS = 10, MULTIPROCESSORS = 11, GRIDS = 12, BLOCKS = 13, LANES = 15 };
enum { PARAMETERS = 18, UNIFORM = 19 };
enum { LANE_EXCEPTION = 32, MULTIPROCESSOR_EXCEPTION = 8, ILLEGAL_ADDRESS = 14, ASSERTION = 12 };
enum { ASSERT_ERROR = 710, LAUNCH_FAILED = 719, ROW_OFFSET = 1 << 30 };

static char dump[1 << 16];
static size_t dump_bytes;
static bool dies_when_asked;
static CUfunction gather;
static CUstream stream;
static CUdeviceptr out, table, rows;

static Elf64_Shdr header_of(unsigned type) {
  Elf64_Shdr header;
  for (size_t at = ((Elf64_Ehdr *)dump)->e_shoff;; at += sizeof header) {
    memcpy(&header, dump + at, sizeof header);
    if (header.sh_type == SHT_LOUSER + type) return header;
  }
}

static void put(unsigned type, size_t offset, uint64_t value, size_t bytes) {
  memcpy(dump + header_of(type).sh_offset + offset, &value, bytes);
}

static void set_exceptions(unsigned of_lane, unsigned of_multiprocessor) {
  Elf64_Shdr all = header_of(MULTIPROCESSORS);
  for (size_t at = MULTIPROCESSOR_EXCEPTION; at < all.sh_size; at += all.sh_entsize)
    if (dump[all.sh_offset + at]) put(MULTIPROCESSORS, at, of_multiprocessor, 4);
  put(LANES, LANE_EXCEPTION, of_lane, 4);
}

static void adapt_dump(CUcontext context) {
  put(CONTEXTS, 0, (uintptr_t)context, 8), put(GRIDS, 8, (uintptr_t)context, 8);
  put(PARAMETERS, 0, out, 8), put(PARAMETERS, 8, table, 8), put(PARAMETERS, 16, rows, 8);
  put(UNIFORM, 6 * 4, table, 8), put(REGISTERS, 6 * 4, table + ROW_OFFSET, 4);
  set_exceptions(ILLEGAL_ADDRESS, ILLEGAL_ADDRESS);
}

static const char *path_of(int attribute) {
  static char paths[DUMP_ATTRIBUTES][DUMP_PATH_BYTES];
  CHECK(cuCoredumpGetAttributeGlobal(attribute, paths[attribute], &(size_t){DUMP_PATH_BYTES}));
  return paths[attribute];
}

static void write_dump(void) {
  int flags;
  FILE *file = fopen(path_of(DUMP_FILE), "w");
  if (!file) return;
  fwrite(dump, 1, dump_bytes, file);
  fclose(file);
  CHECK(cuCoredumpGetAttributeGlobal(DUMP_FLAGS, &flags, &(size_t){sizeof flags}));
  if (!(flags & DUMP_SKIP_ABORT)) abort();
}

static void launch(int step) {
  CHECK(cuLaunchKernel(gather, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&out, &table, &rows, &step}, NULL));
}

static void launch_all(void) {
  launch(0);
  launch(1);  // <- second
  launch(2);  // <- third
  launch(3);  // <- fourth
}

// The last replay lacks its refresh, and has not been waited for.
static void replay_five_times(bool gets_stuck) {
  static long indexes[4];
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  launch_all();
  CUgraphExec exec = finish_capture(stream);
  for (int step = 0; step < 5; step++) {
    CHECK(cuStreamSynchronize(stream));
    if (step < 4) CHECK(cuMemcpyHtoDAsync(rows, indexes, sizeof indexes, stream));  // <- refresh
    simSetBusy(gets_stuck && step == 4);
    CHECK(cuGraphLaunch(exec, stream));  // <- replay
  }
}

static void fault(int reported, int expected) {
  write_dump();
  simFault(reported);
  EXPECT(expected, cuStreamSynchronize(stream));  // <- surfaces
  EXPECT(expected, cuMemFree(out));
}

static void node_faults(void) {
  replay_five_times(false);
  fault(CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void aborts_on_the_error(void) {
  node_faults();
  abort();
}

// A line of three kernels or more takes one id ahead of its own.
static CUresult number_four_nodes(void) {
  simTakeGridIds(1 + 4);
  return CUDA_SUCCESS;
}

// Only the grid's id tells the third node from the others, and a library has taken one that no call shows.
static void equal_node_faults(void) {
  simTakeGridIds(1);
  simIntercept("cuGraphInstantiateWithFlags", number_four_nodes);
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  launch(2);
  launch(2);
  launch(2);  // <- third alike
  launch(2);
  CHECK(cuGraphLaunch(finish_capture(stream), stream));
  const int unseen = 1, recorders = !getenv("NO_JIT"), ahead = 1;
  put(GRIDS, 0, unseen + recorders + ahead + 3, 8), put(BLOCKS, 0, unseen + recorders + ahead + 3, 8);
  fault(CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_ILLEGAL_ADDRESS);
}

static CUresult refuse_once(void) {
  simIntercept("cuModuleLoadData", NULL);
  return CUDA_ERROR_INVALID_IMAGE;
}

static void launch_faults(void) {
  launch_all();
  fault(CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void table_was_freed(void) {
  put(REGISTERS, 2 * 4, 1, 4), put(REGISTERS, 6 * 4, table + 256, 4);
  CHECK(cuMemFree(table));  // <- free
  launch_faults();
}

static void warp_has_exited(void) {
  set_exceptions(0, ILLEGAL_ADDRESS);
  node_faults();
}

static void node_asserts(void) {
  set_exceptions(ASSERTION, ASSERTION);
  replay_five_times(false);
  fault(LAUNCH_FAILED, ASSERT_ERROR);
}

static CUresult fault_now(void) {
  simFault(CUDA_ERROR_ILLEGAL_ADDRESS);
  return CUDA_SUCCESS;
}

// The real driver can let the sync succeed, and report the fault only to the next call.
static void error_comes_late(void) {
  replay_five_times(false);
  write_dump();
  simIntercept("cuStreamQuery", fault_now);
  EXPECT(CUDA_ERROR_ILLEGAL_ADDRESS, cuStreamSynchronize(stream));  // <- late
}

static void dump_is_cut(void) {
  dump_bytes /= 2;
  node_faults();
}

static void dump_is_foreign(void) {
  put(CONTEXTS, 0, 8, 8);
  node_faults();
}

static void *dump_soon(void *nothing) {
  usleep(300000);
  write_dump();
  return NULL;
}

// Run it with a stand-in for the library that the driver loads to make a dump.
static void dump_never_comes(void) {
  replay_five_times(false);
  simFault(LAUNCH_FAILED);
  EXPECT(LAUNCH_FAILED, cuStreamSynchronize(stream));
}

static void dump_comes_late(void) {
  pthread_t thread;
  set_exceptions(ASSERTION, ASSERTION);
  replay_five_times(false);
  simFault(LAUNCH_FAILED);
  CHECK(pthread_create(&thread, NULL, dump_soon, NULL));
  EXPECT(ASSERT_ERROR, cuStreamSynchronize(stream));
}

static volatile bool has_tidied;

static void *tidy_slowly(void *nothing) {
  usleep(1500000);
  has_tidied = true;
  poll(NULL, 0, -1);
  return NULL;
}

static void driver_tidies_slowly(void) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, tidy_slowly, NULL));
  CHECK(pthread_setname_np(thread, "cuda-EvtHandlr"));
  node_faults();
  EXPECT(true, has_tidied);
}

static void program_wants_dumps(void) {
  CHECK(cuCoredumpSetAttributeGlobal(DUMP_FILE, "own.core", &(size_t){sizeof "own.core"}));
  CHECK(cuCoredumpSetAttributeGlobal(DUMP_ON_EXCEPTION, &(bool){true}, &(size_t){1}));
  node_faults();
}

static void *dump_on_request(void *pipe) {
  char request;
  if (read((intptr_t)pipe, &request, 1) != 1) exit(97);
  if (dies_when_asked) sleep(2), kill(getpid(), SIGKILL);
  set_exceptions(0, 0);
  write_dump();
  simFault(LAUNCH_FAILED);
  simUnblock();
  return NULL;
}

static void listen_for_requests(void) {
  pthread_t thread;
  CHECK(mkfifo(path_of(DUMP_PIPE), 0600));
  CHECK(pthread_create(&thread, NULL, dump_on_request, (void *)(intptr_t)open(path_of(DUMP_PIPE), O_RDWR)));
}

static void node_hangs(void) {
  listen_for_requests();
  replay_five_times(true);
  simBlock("cuStreamSynchronize");
  puts("stuck"), fflush(stdout);
  EXPECT(LAUNCH_FAILED, cuStreamSynchronize(stream));  // <- waits
}

static void killed_before_the_dump(void) {
  dies_when_asked = true;
  node_hangs();
}

static void do_nothing(int signal) {}

static void node_hangs_with_handlers(void) {
  signal(SIGTERM, do_nothing), signal(SIGINT, do_nothing);
  node_hangs();
}

static CUresult work_slowly(void) {
  while (simFinishWrite()) usleep(20000);
  return CUDA_SUCCESS;
}

static void long_queue(void) {
  listen_for_requests();
  simSetBusy(true);
  for (int step = 0; step < 150; step++) launch(step);
  simIntercept("cuStreamSynchronize", work_slowly);
  CHECK(cuStreamSynchronize(stream));
}

// It handles the signal within its usual step, and goes on to use the GPU.
static void saves_its_state(void) {
  signal(SIGTERM, do_nothing);
  listen_for_requests();
  simDelay("cuStreamSynchronize", 500000);
  launch_all();
  raise(SIGTERM);
  for (int step = 0; step < 4; step++) CHECK(cuStreamSynchronize(stream));
}

static void *terminate_soon(void *nothing) {
  usleep(100000);
  raise(SIGTERM);
  return NULL;
}

// The GPU's queue is full, so its steps wait in their launches and not in a sync.
static void waits_in_launches(void) {
  pthread_t thread;
  signal(SIGTERM, do_nothing);
  listen_for_requests();
  simDelay("cuLaunchKernel", 1600000);
  launch(0);
  CHECK(pthread_create(&thread, NULL, terminate_soon, NULL));
  launch(1);
  CHECK(cuStreamSynchronize(stream));
}

static void other_context_ends(void) {
  CUcontext other;
  listen_for_requests();
  replay_five_times(true);
  CHECK(cuCtxCreate(&other, 0, 0));
  new_buffer(16);
  CHECK(cuCtxDestroy(other));
  simBlock("cuStreamSynchronize");
  EXPECT(LAUNCH_FAILED, cuStreamSynchronize(stream));
}

// Ranks may share the user's file. A query would break a capture of this one.
static void other_rank_faults(void) {
  put(CONTEXTS, 0, 8, 8);
  simIntercept("cuStreamQuery", fault_now);
  write_dump();
  CHECK(cuStreamSynchronize(stream));
}

int main(int argc, char **argv) {
  static const Scenario scenarios[] = {
      SCENARIO(node_faults),     SCENARIO(launch_faults),       SCENARIO(table_was_freed),
      SCENARIO(warp_has_exited), SCENARIO(node_asserts),        SCENARIO(error_comes_late),
      SCENARIO(dump_is_cut),     SCENARIO(dump_is_foreign),     SCENARIO(program_wants_dumps),
      SCENARIO(node_hangs),      SCENARIO(node_hangs_with_handlers), SCENARIO(long_queue),
      SCENARIO(saves_its_state), SCENARIO(dump_never_comes),    SCENARIO(dump_comes_late),
      SCENARIO(killed_before_the_dump), SCENARIO(driver_tidies_slowly), SCENARIO(waits_in_launches),
      SCENARIO(other_context_ends), SCENARIO(other_rank_faults), SCENARIO(equal_node_faults),
      SCENARIO(aborts_on_the_error),
  };
  FILE *file = argc == 3 ? fopen(argv[2], "r") : NULL;
  if (!file) return 98;
  if (getenv("DUMP_LIBRARY") && !dlopen(getenv("DUMP_LIBRARY"), RTLD_NOW)) return 96;
  dump_bytes = fread(dump, 1, sizeof dump, file);
  CUcontext context = start_cuda();
  if (getenv("NO_JIT")) simIntercept("cuModuleLoadData", refuse_once);
  out = new_buffer(16), rows = new_buffer(32), table = new_buffer(4 << 20);
  gather = load_function(GATHER_PTX, GATHER);
  stream = new_stream();
  adapt_dump(context);
  return run_scenario(scenarios, COUNT(scenarios), argc, argv);
}
