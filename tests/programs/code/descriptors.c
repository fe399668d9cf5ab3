// Captures cuBLASLt products whose descriptors change in place. Prints the addresses of six buffers, and then how many
// queries a product took whose descriptors equal earlier ones.
#include <sys/mman.h>
#include <unistd.h>

#include "fake_lt.h"

enum { FLOAT = 0, FP8 = 28, WITH_BIAS = 4 };

// Full of leftovers, and with nothing readable behind it.
static void *new_room(size_t bytes, int leftovers) {
  size_t page = getpagesize();
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(mprotect(pages + page, page, PROT_NONE));
  return memset(pages + page - bytes, leftovers, bytes);
}

static Product *product;
static Layout *input, *output;

static void new_descriptors(int leftovers) {
  product = new_room(sizeof *product, leftovers);
  input = new_room(sizeof *input, leftovers), output = new_room(sizeof *output, leftovers);
  CHECK(cublasLtMatmulDescInit_internal(product, sizeof *product, 68, FLOAT));
  CHECK(cublasLtMatrixLayoutInit_internal(input, sizeof *input, FLOAT, 4, 4, 4));
  CHECK(cublasLtMatrixLayoutInit_internal(output, sizeof *output, FLOAT, 4, 8, 4));
}

static CUstream stream;

static void multiply(CUdeviceptr a, CUdeviceptr b, float beta, CUdeviceptr c, CUdeviceptr d) {
  CHECK(cublasLtMatmul(NULL, product, &(float){1}, a, input, b, input, &beta, c, c ? output : NULL, d, output, NULL,
                       0, 0, stream));
}

int main(void) {
  start_cuda();
  CUdeviceptr buffers[6];
  for (size_t index = 0; index < COUNT(buffers); index++) {
    buffers[index] = new_buffer(4096);
    CHECK(cuMemsetD8(buffers[index], 0, 4096));
    PRINT(buffers[index]);
  }
  CUdeviceptr a = buffers[0], b = buffers[1], c = buffers[2], d = buffers[3], e = buffers[4], f = buffers[5];
  stream = new_stream();
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  new_descriptors(0x11);
  multiply(a, b, 0, c, d);

  new_descriptors(0xee);
  queries_made = 0;
  multiply(b, c, 1, d, e);
  PRINT(queries_made);

  output->batch = 2, output->stride = 32;
  multiply(a, b, 0, 0, d);
  output->stride = 64;
  multiply(a, b, 0, 0, d);

  new_descriptors(0);
  product->epilogue = WITH_BIAS, product->bias = e;
  multiply(a, b, 0, 0, d);
  product->bias = f;
  multiply(a, b, 0, 0, d);
  input->type = FP8, product->scale_a = e;
  multiply(a, b, 0, 0, d);

  new_descriptors(0);
  product = new_room(OLD_PRODUCT_BYTES, 0);
  CHECK(cublasLtMatmulDescInit_internal(product, OLD_PRODUCT_BYTES, 68, FLOAT));
  multiply(a, b, 0, 0, e);
  CHECK(cuGraphLaunch(finish_capture(stream), stream));
}
