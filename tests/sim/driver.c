// What every call goes through: the lock, injected behaviour, the log, and the recycling of handles.
#include "driver.h"

#include <stdarg.h>
#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool holds_lock;
// The export that this thread is in. One export may call another.
static _Thread_local const char *current_symbol;

static struct LogCallback {
  CUlogsCallback function;
  void *data;
} log_callbacks[8];
static atomic_size_t log_callback_count;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void release_lock(void) { pthread_mutex_unlock(&lock); }

// Unlike the real driver, this one goes on working in a forked child.
__attribute__((constructor)) static void survive_forks(void) { pthread_atfork(take_lock, release_lock, release_lock); }

Call enter(const char *symbol, CallKind kind) {
  Call call = {.outermost = !current_symbol};
  if (call.outermost) {
    call.refusal = run_injections(symbol);
    current_symbol = symbol;
  }
  if (!call.refusal && kind != LOOKUP) call.refusal = sticky_error();
  call.locked = !holds_lock && (kind == LOCKED || (kind == HOT && open_captures));
  if (call.locked) {
    take_lock();
    holds_lock = true;
  }
  return call;
}

void leave(Call *call) {
  if (call->outermost) current_symbol = NULL;
  if (call->locked) {
    holds_lock = false;
    release_lock();
  }
}

CUresult fail_saying(CUresult error, const char *format, ...) {
  char message[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  for (size_t i = 0; i < log_callback_count; i++)
    log_callbacks[i].function(log_callbacks[i].data, CU_LOG_LEVEL_ERROR, message, strlen(message));
  return error;
}

CUresult fail(CUresult error) {
  const char *name;
  cuGetErrorName(error, &name);
  return fail_saying(error, "Returning %d (%s) from %s", error, name ? name : "unknown", current_symbol);
}

void *new_object(Object **free_list, size_t size) {
  Object *object = *free_list;
  if (object)
    *free_list = object->next_free;
  else
    object = malloc(size);
  memset(object, 0, size);
  object->live = true;
  return object;
}

void delete_object(Object **free_list, void *object) {
  *(Object *)object = (Object){.live = false, .next_free = *free_list};
  *free_list = object;
}

bool is_version_of(const char *symbol, const char *name) {
  size_t length = strcspn(symbol, "_");
  return strlen(name) == length && !strncmp(symbol, name, length);
}

CUresult cuInit(unsigned flags) {
  ENTER(LOOKUP);
  REQUIRE(!flags, INVALID_VALUE);
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  *version = 13000;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char **name) {
  *name = result ? NULL : "CUDA_SUCCESS";
#define X(suffix, value) \
  if (result == value) *name = "CUDA_ERROR_" #suffix;
  CUDA_RESULTS(X)
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLogsRegisterCallback(CUlogsCallback callback, void *data, CUlogsCallbackHandle *handle) {
  ENTER(LOCKED);
  REQUIRE(callback && log_callback_count < sizeof log_callbacks / sizeof *log_callbacks, INVALID_VALUE);
  log_callbacks[log_callback_count] = (struct LogCallback){callback, data};
  if (handle) *handle = &log_callbacks[log_callback_count];
  log_callback_count++;
  return CUDA_SUCCESS;
}
