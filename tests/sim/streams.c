// Streams and events.
#include "driver.h"

_Thread_local bool null_is_per_thread;
struct Stream legacy_stream = {.object.live = true, .blocking = true, .id = 1};
static _Thread_local struct Stream per_thread_stream = {.object.live = true, .blocking = true, .id = 2};
static Object *free_streams, *free_events;
static unsigned long long last_id = 2;

CUresult resolve_stream(CUstream *stream) {
  if (!*stream) *stream = null_is_per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  if (*stream == CU_STREAM_LEGACY) *stream = &legacy_stream;
  if (*stream == CU_STREAM_PER_THREAD) *stream = &per_thread_stream;
  REQUIRE(is_live(*stream), INVALID_HANDLE);
  return CUDA_SUCCESS;
}

CUresult use_stream(CUstream *stream) {
  TRY(resolve_stream(stream));
  return *stream == &legacy_stream ? check_legacy_use() : CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER(LOCKED);
  *stream = new_object(&free_streams, sizeof **stream);
  (*stream)->blocking = !(flags & CU_STREAM_NON_BLOCKING);
  (*stream)->id = ++last_id;
  return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
  ENTER(LOCKED);
  return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  ENTER(LOCKED);
  REQUIRE((uintptr_t)stream > (uintptr_t)CU_STREAM_PER_THREAD && is_live(stream), INVALID_HANDLE);
  // A capture still links to its streams, so such a handle is not recycled.
  if (stream->capture)
    stream->object.live = false;
  else
    delete_object(&free_streams, stream);
  return CUDA_SUCCESS;
}

static CUresult check_stream_can_be_awaited(CUstream stream) {
  TRY(use_stream(&stream));
  TRY(check_not_capturing(stream));
  return check_potentially_unsafe();
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER(HOT);
  TRY(check_stream_can_be_awaited(stream));
  return wait_for_gpu();
}

CUresult cuStreamQuery(CUstream stream) {
  ENTER(HOT);
  TRY(check_stream_can_be_awaited(stream));
  return query_gpu();
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  ENTER(HOT);
  TRY(resolve_stream(&stream));
  TRY(check_not_capturing(stream));
  *id = stream->id;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream stream, unsigned *flags) {
  ENTER(LOOKUP);
  TRY(resolve_stream(&stream));
  *flags = stream->blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER(LOCKED);
  REQUIRE(is_live(event), INVALID_HANDLE);
  if (flags & CU_EVENT_WAIT_EXTERNAL) return submit(stream, CU_GRAPH_NODE_TYPE_WAIT_EVENT);
  TRY(use_stream(&stream));
  return capture_wait(stream, event);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  ENTER(LOCKED);
  *event = new_object(&free_events, sizeof **event);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
  ENTER(LOCKED);
  REQUIRE(is_live(event), INVALID_HANDLE);
  node_set_clear(&event->tips);
  delete_object(&free_events, event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER(LOCKED);
  return cuEventRecordWithFlags(event, stream, 0);
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  ENTER(LOCKED);
  REQUIRE(is_live(event), INVALID_HANDLE);
  if (flags & CU_EVENT_RECORD_EXTERNAL) return submit(stream, CU_GRAPH_NODE_TYPE_EVENT_RECORD);
  TRY(use_stream(&stream));
  event->nanoseconds = gpu_clock();
  return capture_record(event, stream);
}

static CUresult check_event_can_be_awaited(CUevent event) {
  REQUIRE(is_live(event), INVALID_HANDLE);
  TRY(check_not_captured(event, true));
  return check_potentially_unsafe();
}

CUresult cuEventQuery(CUevent event) {
  ENTER(HOT);
  TRY(check_event_can_be_awaited(event));
  return query_gpu();
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER(HOT);
  TRY(check_event_can_be_awaited(event));
  return wait_for_gpu();
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  ENTER(LOCKED);
  return cuEventElapsedTime_v2(milliseconds, start, end);
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end) {
  ENTER(LOCKED);
  REQUIRE(is_live(start) && is_live(end), INVALID_HANDLE);
  TRY(check_not_captured(start, false));
  TRY(check_not_captured(end, false));
  if (gpu_is_busy()) return CUDA_ERROR_NOT_READY;
  *milliseconds = (int64_t)(end->nanoseconds - start->nanoseconds) / 1e6;
  return CUDA_SUCCESS;
}
