// Stands in for cuBLASLt. With CLEARS_ROOM, it is a version that does not show where a descriptor ends.
#include "fake_lt.h"

int queries_made;

static void clear(void *descriptor, size_t room) {
  if (getenv("CLEARS_ROOM")) memset(descriptor, 0, room);
}

int cublasLtMatrixLayoutInit_internal(Layout *it, size_t room, int type, uint64_t rows, uint64_t columns, int64_t ld) {
  clear(it, room);
  it->type = type, it->rows = rows, it->columns = columns, it->leading_dimension = ld;
  it->order = 0, it->batch = 1, it->stride = 0;
  return 0;
}

int cublasLtMatmulDescInit_internal(Product *it, size_t room, int compute_type, int scale_type) {
  clear(it, room);
  it->scale_type = scale_type, it->pointer_mode = 0, it->epilogue = 1, it->bias = 0;
  if ((it->has_scales = room > OLD_PRODUCT_BYTES)) it->scale_a = 0;
  return 0;
}

#define ANSWER(number, field) \
  if (attribute == number) return bytes == sizeof it->field ? memcpy(value, &it->field, *written = bytes), 0 : 7

int cublasLtMatrixLayoutGetAttribute(Layout *it, int attribute, void *value, size_t bytes, size_t *written) {
  queries_made++;
  ANSWER(0, type);
  ANSWER(1, order);
  ANSWER(2, rows);
  ANSWER(3, columns);
  ANSWER(4, leading_dimension);
  ANSWER(5, batch);
  ANSWER(6, stride);
  return 7;
}

int cublasLtMatmulDescGetAttribute(Product *it, int attribute, void *value, size_t bytes, size_t *written) {
  queries_made++;
  ANSWER(1, scale_type);
  ANSWER(2, pointer_mode);
  ANSWER(7, epilogue);
  ANSWER(8, bias);
  if (!it->has_scales) return 7;
  ANSWER(17, scale_a);
  return 7;
}

int cublasLtMatmul(void *handle, Product *product, const void *alpha, CUdeviceptr a, Layout *layout_a, CUdeviceptr b,
                   Layout *layout_b, const void *beta, CUdeviceptr c, Layout *layout_c, CUdeviceptr d, Layout *layout_d,
                   void *algorithm, CUdeviceptr workspace, size_t workspace_bytes, CUstream stream) {
  static CUfunction kernel;
  if (!kernel) kernel = load_function(PTX_HEADER ".entry product(.param .align 8 .b8 all[96]){ret;}\n", "product");
  CUdeviceptr pointers[12] = {a, b, c, d, product->bias, product->has_scales ? product->scale_a : 0};
  return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){pointers}, NULL);
}
