// Sets graphs up, buries that under many times the size cap of other work, and only then replays them.
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

static CUfunction scale;
static CUstream stream;

static void start(void) {
  start_cuda();
  scale = load_scale();
  stream = new_stream();
}

static CUgraphExec capture_scale(CUdeviceptr out, CUdeviceptr in) {
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(launch_scale(scale, stream, out, in, 1));  // <- captured
  return finish_capture(stream);
}

// Memory and graphs come and go too, and reuse addresses and handles.
static void bury(void) {
  for (int round = 0; round < 600; round++) {
    CUdeviceptr buffer;
    CHECK(cuMemAllocAsync(&buffer, 4096, stream));
    for (int launch = 0; launch < 100; launch++) CHECK(launch_scale(scale, stream, buffer, buffer, rand()));
    if (round % 100 == 0) CHECK(cuGraphExecDestroy(capture_scale(buffer, buffer)));
    CHECK(cuMemFreeAsync(buffer, stream));
  }
}

static CUgraphExec dangling_graph(void) {
  CUdeviceptr in = new_buffer(256);
  CUgraphExec exec = capture_scale(new_buffer(256), in);
  CHECK(cuMemFree(in));  // <- freed
  return exec;
}

static void freed_long_ago(void) {
  start();
  CUgraphExec exec = dangling_graph();
  bury();
  CHECK(cuGraphLaunch(exec, stream));  // <- replayed
}

// The graph is pointed at a new buffer before the old one goes.
static void repointed_long_ago(void) {
  start();
  CUdeviceptr out = new_buffer(256), in = new_buffer(256);
  CUDA_KERNEL_NODE_PARAMS kernel = {scale, 1, 1, 1, 1, 1, 1, .kernelParams = (void *[]){&out, &in, &(int){1}}};
  CUgraph graph;
  CUgraphNode node;
  CUgraphExec exec;
  CHECK(cuGraphCreate(&graph, 0));
  CHECK(cuGraphAddKernelNode(&node, graph, NULL, 0, &kernel));
  CHECK(cuGraphInstantiate(&exec, graph, 0));
  for (int change = 0; change < 2; change++) {
    CUdeviceptr old = in;
    in = new_buffer(256);
    CHECK(cuGraphExecKernelNodeSetParams(exec, node, &kernel));
    CHECK(cuMemFree(old));
  }
  bury();
  CHECK(cuGraphLaunch(exec, stream));
}

// The parent does nothing while its children fill the trace.
static void buried_by_others(void) {
  int ready[2];
  CHECK(pipe(ready));
  for (int child = 0; child < 3; child++) {
    if (fork()) continue;
    close(ready[1]);
    EXPECT(0, read(ready[0], &(char){0}, 1));
    start();
    bury();
    exit(0);
  }
  start();
  CUgraphExec exec = dangling_graph();
  close(ready[1]);
  while (wait(NULL) > 0) continue;
  CHECK(cuGraphLaunch(exec, stream));
}

// Two graphs read one table side by side. Nothing but the upload, which the cap removes, shows that they only read it.
static void shared_table(void) {
  start();
  scale = load_function(PTX_HEADER ".visible .entry lookup(.param .u64 out, .param .u64 in, .param .u32 n){ret;}", "lookup");
  CUdeviceptr table = new_buffer(4096);
  CHECK(cuMemcpyHtoD(table, (char[4096]){0}, 4096));
  CHECK(cuCtxSynchronize());
  CUgraphExec first = capture_scale(new_buffer(256), table), second = capture_scale(new_buffer(256), table);
  CUstream other = new_stream();
  bury();
  for (int step = 0; step < 20; step++) {
    CHECK(cuGraphLaunch(first, stream));
    CHECK(cuGraphLaunch(second, other));
    CHECK(cuCtxSynchronize());
  }
}

// A snapshot of these graphs takes the writer longer than the channel can hold the launches that go on meanwhile.
static void large_graphs(void) {
  start();
  CUdeviceptr out = new_buffer(1 << 20);
  CUgraphExec exec = dangling_graph();
  for (int graph = 0; graph < 50; graph++) {
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (int node = 0; node < 1000; node++) CHECK(launch_scale(scale, stream, out + 512 * node, out, graph));
    finish_capture(stream);
  }
  while (access("trace.pb", F_OK)) usleep(1000);
  CUfunction wide = load_function(PTX_HEADER ".entry wide(.param .u32 n, .param .align 8 .b8 rest[4000]){ret;}", "wide");
  static char rest[4000];
  for (int launch = 0; launch < 20000; launch++) {
    CHECK(cuLaunchKernel(wide, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&(int){rand()}, rest}, NULL));
    // A trace that has lost its name starts again with a snapshot.
    if (launch == 0) CHECK(unlink("trace.pb"));
    if (launch % 10 == 0) usleep(1000);
  }
  CHECK(cuGraphLaunch(exec, stream));
  // An exit gives the writer only so long, which a slow machine may need more than.
  puts("replayed"), fflush(stdout);
  pause();
}

int main(int argc, char **argv) {
  Scenario scenarios[] = {SCENARIO(freed_long_ago), SCENARIO(repointed_long_ago), SCENARIO(buried_by_others),
                          SCENARIO(shared_table),   SCENARIO(large_graphs)};
  return run_scenario(scenarios, COUNT(scenarios), argc, argv);
}
