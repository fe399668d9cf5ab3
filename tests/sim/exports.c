// What is generated from the list of calls: the per-thread-stream variants, and cuGetProcAddress.
#include "driver.h"

#define CALL(symbol, version, parameters)
#define STREAM_CALL(symbol, version, suffix, parameters, arguments) \
  CUresult symbol##suffix parameters {                              \
    null_is_per_thread = true;                                      \
    CUresult result = symbol arguments;                             \
    null_is_per_thread = false;                                     \
    return result;                                                  \
  }
#include "include/calls.def"
#undef CALL
#undef STREAM_CALL

// Linked with -Bsymbolic, these addresses are the driver's own even when a preload exports the same names.
static const struct Export {
  const char *symbol;
  int version;
  void *plain, *per_thread;
} exports[] = {
#define CALL(symbol, version, parameters) {#symbol, version, symbol, symbol},
#define STREAM_CALL(symbol, version, suffix, parameters, arguments) {#symbol, version, symbol, symbol##suffix},
#include "include/calls.def"
};

CUresult cuGetProcAddress_v2(const char *name, void **address, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
  ENTER(LOOKUP);
  REQUIRE(name && address, INVALID_VALUE);
  CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  *address = NULL;
  for (size_t i = 0; i < sizeof exports / sizeof *exports; i++) {
    if (!is_version_of(exports[i].symbol, name)) continue;
    if (exports[i].version <= version)
      *address = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? exports[i].per_thread : exports[i].plain;
    found = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
  }
  if (status) *status = found;
  return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags) {
  ENTER(LOOKUP);
  TRY(cuGetProcAddress_v2(name, address, version, flags, NULL));
  return *address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
