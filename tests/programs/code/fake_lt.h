// The descriptors of the stand-in for cuBLASLt. Like the real ones, they have bytes that are never set.
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "support.h"

typedef struct {
  uint32_t type, order;
  uint64_t rows, columns, leading_dimension;
  int32_t batch;
  uint32_t padding;
  int64_t stride;
} Layout;

typedef struct {
  uint32_t scale_type, pointer_mode, epilogue;
  bool has_scales;
  CUdeviceptr bias, scale_a;
} Product;

// What a program that was built with an older header sets aside. The library then leaves out the newer attributes.
#define OLD_PRODUCT_BYTES offsetof(Product, scale_a)

extern int queries_made;

int cublasLtMatrixLayoutInit_internal(Layout *, size_t room, int type, uint64_t rows, uint64_t columns, int64_t ld);
int cublasLtMatmulDescInit_internal(Product *, size_t room, int compute_type, int scale_type);
int cublasLtMatmul(void *handle, Product *, const void *alpha, CUdeviceptr a, Layout *, CUdeviceptr b, Layout *,
                   const void *beta, CUdeviceptr c, Layout *, CUdeviceptr d, Layout *, void *algorithm,
                   CUdeviceptr workspace, size_t workspace_bytes, CUstream);
