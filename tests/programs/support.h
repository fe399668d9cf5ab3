// What most test programs begin with. Nothing here needs the simulated driver.
#pragma once
#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

// Ends the program with status 99 unless the call returns `expected`.
#define EXPECT(expected, call)                                                                      \
  do {                                                                                              \
    int result_ = (call);                                                                           \
    if (result_ != (int)(expected)) {                                                               \
      fprintf(stderr, "%s:%d: %s returned %d, not %s\n", __FILE__, __LINE__, #call, result_, #expected); \
      exit(99);                                                                                     \
    }                                                                                               \
  } while (0)
#define CHECK(call) EXPECT(CUDA_SUCCESS, call)

// For a number that the test looks for in the trace.
#define PRINT(value) printf("%llu\n", (unsigned long long)(value))

#define PTX_HEADER ".version 8.0\n.target sm_80\n.address_size 64\n"
// scale(float *out, const float *in, int n)
#define SCALE_NAME "_Z5scalePfPKfi"
#define SCALE_PTX PTX_HEADER ".visible .entry " SCALE_NAME "(.param .u64 out, .param .u64 in, .param .u32 n){ret;}\n"

// Starts the driver, or joins it from a new thread.
static inline CUcontext start_cuda(void) {
  CUcontext context;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  return context;
}

static inline CUfunction load_function(const char *ptx, const char *name) {
  CUmodule module;
  CUfunction function;
  CHECK(cuModuleLoadData(&module, ptx));
  CHECK(cuModuleGetFunction(&function, module, name));
  return function;
}

static inline CUfunction load_scale(void) { return load_function(SCALE_PTX, SCALE_NAME); }

static inline CUresult launch_scale(CUfunction scale, CUstream stream, CUdeviceptr out, CUdeviceptr in, int n) {
  void *arguments[] = {&out, &in, &n};
  return cuLaunchKernel(scale, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
}

static inline CUdeviceptr new_buffer(size_t bytes) {
  CUdeviceptr address;
  CHECK(cuMemAlloc(&address, bytes));
  return address;
}

// Non-blocking, like PyTorch's.
static inline CUstream new_stream(void) {
  CUstream stream;
  CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

static inline CUevent new_event(void) {
  CUevent event;
  CHECK(cuEventCreate(&event, 0));
  return event;
}

// Ends the stream's capture and keeps only the executable, like PyTorch.
static inline CUgraphExec finish_capture(CUstream stream) {
  CUgraph graph;
  CUgraphExec exec;
  CHECK(cuStreamEndCapture(stream, &graph));
  CHECK(cuGraphInstantiate(&exec, graph, 0));
  CHECK(cuGraphDestroy(graph));
  return exec;
}

static inline void run_on_another_thread(void *(*function)(void *), void *argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, function, argument));
  CHECK(pthread_join(thread, NULL));
}

typedef struct {
  const char *name;
  void (*run)(void);
} Scenario;

#define SCENARIO(function) {#function, function}

// The main function of a program that runs the scenario named by its argument.
static inline int run_scenario(const Scenario *scenarios, size_t count, int argc, char **argv) {
  for (size_t i = 0; argc > 1 && i < count; i++) {
    if (strcmp(scenarios[i].name, argv[1])) continue;
    scenarios[i].run();
    return 0;
  }
  fprintf(stderr, "%s: no such scenario\n", argv[0]);
  return 98;
}
