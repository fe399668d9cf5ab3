// Reaches the driver through a runtime that is linked into the program, as nvcc's is: with symbols and no lines.
#include "support.h"

#define PASS_ON(name, driver_function) \
  __asm__(".pushsection .text." #name ",\"ax\"\n.type " #name ",%function\n" #name ":\n.cfi_startproc\n" \
          CALL(driver_function) ".cfi_endproc\n.size " #name ",.-" #name "\n.popsection")
#ifdef __x86_64__
#define CALL(function) "push %rax\n.cfi_def_cfa_offset 16\ncall " #function "@PLT\npop %rcx\n.cfi_def_cfa_offset 8\nret\n"
#else
#define CALL(function) \
  "stp x29, x30, [sp, -16]!\n.cfi_def_cfa_offset 16\n.cfi_offset 30, -8\nbl " #function "\nldp x29, x30, [sp], 16\nret\n"
#endif

int cudaMalloc(CUdeviceptr *address, size_t bytes);
int cudaStreamSynchronize(CUstream stream);
PASS_ON(cudaMalloc, cuMemAlloc_v2);
PASS_ON(cudaStreamSynchronize, cuStreamSynchronize);

static void first_stage(CUstream stream) {
  cudaStreamSynchronize(stream);
}

static void second_stage(CUstream stream) {
  cudaStreamSynchronize(stream);
}

static void capture(void (*stage)(CUstream)) {
  CUstream stream = new_stream();
  CUgraph graph;
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  stage(stream);
  cuStreamEndCapture(stream, &graph);
}

static void allocate_a_layer(void) {
  CUdeviceptr address;
  CHECK(cudaMalloc(&address, 2 << 20));
}

static void allocate_the_table(void) {
  CUdeviceptr address;
  CHECK(cudaMalloc(&address, 8 << 20));
}

int main(void) {
  start_cuda();
  allocate_the_table();
  // Each call is a route of its own, and there are more of them than the summary has rows.
  allocate_a_layer(), allocate_a_layer(), allocate_a_layer(), allocate_a_layer(), allocate_a_layer(), allocate_a_layer();
  capture(first_stage);
  capture(first_stage);
  capture(first_stage);
  capture(second_stage);
}
