// Modules and libraries. An image is PTX text, of which only the names and parameters of the kernels are read.
#include <ctype.h>
#include <stdio.h>

#include "driver.h"
#include "include/dumps.h"

enum { MAX_PARAMETERS = 64 };

struct Function {
  Object object;
  // A CUkernel and a CUfunction can both be launched, but each has its own queries.
  bool is_kernel;
  // It is the one kind of kernel that is run: see run_kernel.
  bool reads_grid_id;
  char name[1024];
  size_t parameter_count;
  struct {
    size_t offset, size;
  } parameters[MAX_PARAMETERS];
  // For a kernel, the function that stands for it.
  CUfunction function;
  CUfunction next_in_module;
};

struct Module {
  Object object;
  CUfunction functions;
};

static Object *free_modules, *free_functions;

// Reads ".param [.align 8] .u64 name[16]", which ends before `end`.
static void parse_parameter(CUfunction function, const char *text, const char *end) {
  size_t alignment = 0, element = 0, count = 1;
  for (text += strlen(".param"); text < end && *text != ','; text++) {
    if (!strncmp(text, ".align", 6) && !element) alignment = atoi(text + 6);
    if (*text == '.' && strchr("busf", text[1]) && isdigit(text[2])) element = atoi(text + 2) / 8;
    if (*text == '[') count = atoi(text + 1);
  }
  if (!element || function->parameter_count == MAX_PARAMETERS) abort();
  if (!alignment) alignment = element;
  size_t index = function->parameter_count++;
  size_t used = index ? function->parameters[index - 1].offset + function->parameters[index - 1].size : 0;
  function->parameters[index].offset = (used + alignment - 1) / alignment * alignment;
  function->parameters[index].size = element * count;
}

static CUfunction parse_entry(CUmodule module, const char *entry, bool is_kernel) {
  CUfunction function = new_object(&free_functions, sizeof *function);
  function->is_kernel = is_kernel;
  function->next_in_module = module->functions;
  module->functions = function;
  sscanf(entry, ".entry %1023[^( \n]", function->name);
  const char *end = entry + strcspn(entry, "){");
  function->reads_grid_id = strstr(end, "%gridid");
  for (const char *at = strstr(entry, ".param"); at && at < end; at = strstr(at + 1, ".param"))
    parse_parameter(function, at, end);
  return function;
}

static _Atomic uint64_t last_grid_id;

void simTakeGridIds(unsigned count) { last_grid_id += count; }

void run_kernel(CUfunction function, void **params) {
  if (function->reads_grid_id) **(_Atomic uint64_t **)params[0] = ++last_grid_id;
}

static const char *next_description;

void simDescribeNextImage(const char *ptx) { next_description = ptx; }

static CUresult load(CUmodule *module, const char *image, bool is_library) {
  if (next_description) image = next_description;
  next_description = NULL;
  REQUIRE(image && strstr(image, ".version"), INVALID_IMAGE);
  *module = new_object(&free_modules, sizeof **module);
  for (const char *entry = strstr(image, ".entry"); entry; entry = strstr(entry + 1, ".entry")) {
    CUfunction function = parse_entry(*module, entry, false);
    if (is_library) parse_entry(*module, entry, true)->function = function;
  }
  return CUDA_SUCCESS;
}

static CUresult find(CUfunction *found, CUmodule module, const char *name, bool is_kernel) {
  REQUIRE(is_live(module), INVALID_HANDLE);
  for (*found = module->functions; *found; *found = (*found)->next_in_module)
    if ((*found)->is_kernel == is_kernel && !strcmp((*found)->name, name)) return CUDA_SUCCESS;
  return fail(CUDA_ERROR_NOT_FOUND);
}

static CUresult name_of(const char **name, CUfunction function, bool is_kernel) {
  REQUIRE(is_live(function) && function->is_kernel == is_kernel, INVALID_HANDLE);
  *name = function->name;
  return CUDA_SUCCESS;
}

static CUresult parameter_of(CUfunction function, bool is_kernel, size_t index, size_t *offset, size_t *size) {
  REQUIRE(is_live(function) && function->is_kernel == is_kernel, INVALID_HANDLE);
  if (index >= function->parameter_count)
    return fail_saying(CUDA_ERROR_INVALID_VALUE, "paramIndex %zu outside of kernel parameter count %zu", index,
                       function->parameter_count);
  *offset = function->parameters[index].offset;
  if (size) *size = function->parameters[index].size;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
  ENTER(LOCKED);
  FILE *file = fopen(path, "r");
  REQUIRE(file, FILE_NOT_FOUND);
  char *text = NULL;
  size_t capacity = 0;
  CUresult result = load(module, getdelim(&text, &capacity, '\0', file) > 0 ? text : NULL, false);
  free(text);
  fclose(file);
  return result;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER(LOCKED);
  return load(module, image, false);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned n, CUjit_option *options, void **values) {
  ENTER(LOCKED);
  return load(module, image, false);
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit_options, void **jit_values,
                           unsigned jit_count, CUlibraryOption *options, void **values, unsigned count) {
  ENTER(LOCKED);
  return load(library, image, true);
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER(LOCKED);
  TRY(check_potentially_unsafe());
  REQUIRE(is_live(module), INVALID_HANDLE);
  for (CUfunction function = module->functions; function; function = function->next_in_module)
    delete_object(&free_functions, function);
  delete_object(&free_modules, module);
  return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary library) {
  ENTER(LOCKED);
  return cuModuleUnload(library);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER(LOCKED);
  return find(function, module, name, false);
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
  ENTER(LOCKED);
  return find(kernel, library, name, true);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
  ENTER(LOOKUP);
  REQUIRE(is_live(kernel) && kernel->is_kernel, INVALID_HANDLE);
  *function = kernel->function;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char **name, CUfunction function) {
  ENTER(LOOKUP);
  return name_of(name, function, false);
}

CUresult cuKernelGetName(const char **name, CUkernel kernel) {
  ENTER(LOOKUP);
  return name_of(name, kernel, true);
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
  ENTER(LOOKUP);
  return parameter_of(function, false, index, offset, size);
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *size) {
  ENTER(LOOKUP);
  return parameter_of(kernel, true, index, offset, size);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER(LOOKUP);
  REQUIRE(is_live(function), INVALID_HANDLE);
  return CUDA_SUCCESS;
}
