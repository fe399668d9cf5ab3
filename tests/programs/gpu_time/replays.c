// Launches one kernel, then replays a graph of four nodes. Each argument is a step to take after that.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

#ifdef LINKED
int cuptiSubscribe(void);
#endif

static CUstream stream;
static CUgraphExec graph;

static void replay(int times) {
  while (times--) CHECK(cuGraphLaunch(graph, stream));  // <- replay
}

static void instantiate_a_graph_that_allocates(void) {
  CUdeviceptr scratch;
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(cuMemAllocAsync(&scratch, 64, stream));
  finish_capture(stream);
}

static void call_in(const char *library, const char *name) {
  int (*function)(void *, void *) = dlsym(dlopen(library, RTLD_NOW), name);
  CHECK(function(NULL, NULL));
}

int main(int argc, char **argv) {
  if (getenv("PROFILE_FIRST")) call_in(getenv("GRAPHWATCH_CUPTI"), "cuptiSubscribe");
  start_cuda();
  CUfunction scale = load_scale();
  CUdeviceptr in = new_buffer(1 << 20), out = new_buffer(2 << 20);
  stream = new_stream();
  CHECK(launch_scale(scale, stream, out, in, 1));

  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  void *arguments[] = {&out, &in, &(int){1}};
  CHECK(cuMemsetD8Async(in, 0, 64, stream));
  CHECK(cuLaunchKernel(scale, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));  // <- first kernel
  CHECK(cuLaunchKernel(scale, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));  // <- second kernel
  CHECK(cuMemcpyDtoDAsync(in, out, 64, stream));
  graph = finish_capture(stream);

  for (char **step = argv + 1; *step; step++) {
    if (atoi(*step)) replay(atoi(*step));
    if (!strcmp(*step, "allocating")) instantiate_a_graph_that_allocates();
    if (!strcmp(*step, "free")) CHECK(cuMemFree(in));
    if (!strcmp(*step, "fork") && (fflush(stdout), fork() == 0 || wait(NULL) < 0)) exit(0);
    if (!strncmp(*step, "cupti", 5)) call_in(getenv("GRAPHWATCH_CUPTI"), *step);
    if (**step == '/') call_in(*step, "cuptiSubscribe");
#ifdef LINKED
    if (!strcmp(*step, "linked")) CHECK(cuptiSubscribe());
#endif
  }
}
