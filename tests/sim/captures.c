// Stream capture, and the rules for what may be called during one. capture-matrix.tsv holds the real driver's answers.
#include "driver.h"

struct Capture {
  // 0 while the slot is free.
  cuuint64_t id;
  CUstreamCaptureMode mode;
  pthread_t thread;
  bool invalidated, owns_graph;
  CUgraph graph;
  // The stream that began it; the streams forked from it are linked behind.
  CUstream origin;
};

static Capture captures[64];
atomic_int open_captures;
static cuuint64_t last_id;
static _Thread_local CUstreamCaptureMode thread_mode;

#define END_OF_CAPTURES (captures + sizeof captures / sizeof *captures)
#define FOR_EACH_OPEN(capture)                                                          \
  for (Capture *capture = captures; open_captures && capture < END_OF_CAPTURES; capture++) \
    if (capture->id)

static CUresult invalidate(Capture *capture, CUresult error) {
  capture->invalidated = true;
  return fail(error);
}

static Capture *capture_of(CUevent event) {
  FOR_EACH_OPEN(capture) if (capture->id == event->capture_id) return capture;
  return NULL;
}

// The legacy stream waits for every blocking stream, and would so become part of their captures.
static CUresult refuse_legacy_stream(bool invalidates) {
  bool refused = false;
  FOR_EACH_OPEN(capture) for (CUstream stream = capture->origin; stream; stream = stream->next_in_capture) {
    refused |= stream->blocking;
    capture->invalidated |= stream->blocking && invalidates;
  }
  if (!refused) return CUDA_SUCCESS;
  return fail_saying(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                     "Call cannot be made against CU_STREAM_LEGACY while a blocking stream in the same context is "
                     "capturing");
}

CUresult check_legacy_use(void) { return refuse_legacy_stream(true); }

// Calls such as cuMemAlloc are not replayed by a graph. The modes of the thread and of each capture say who may make them.
CUresult check_potentially_unsafe(void) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  const char *whose = NULL;
  FOR_EACH_OPEN(capture) {
    bool own = pthread_equal(capture->thread, pthread_self());
    bool both_global = capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (own ? capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED : !both_global) continue;
    capture->invalidated = true;
    if (own || !whose) whose = own ? "the calling" : "another";
  }
  if (!whose) return CUDA_SUCCESS;
  return fail_saying(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                     "API call conflicts with a stream capture sequence initiated from %s thread", whose);
}

CUresult check_no_capture_at_all(void) {
  FOR_EACH_OPEN(capture) capture->invalidated = true;
  REQUIRE(!open_captures, STREAM_CAPTURE_UNSUPPORTED);
  return CUDA_SUCCESS;
}

CUresult check_not_capturing(CUstream stream) {
  return stream->capture ? invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : CUDA_SUCCESS;
}

CUresult check_not_captured(CUevent event, bool invalidates) {
  Capture *capture = capture_of(event);
  if (!capture) return CUDA_SUCCESS;
  capture->invalidated |= invalidates;
  return fail_saying(CUDA_ERROR_CAPTURED_EVENT, "Recorded event not allowed on stream");
}

CUresult capture_work(CUstream stream, CUgraphNodeType type) {
  REQUIRE(!stream->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
  CUgraphNode node = add_node(stream->capture->graph, type, stream->tips.items, stream->tips.count);
  stream->tips.count = 0;
  node_set_add(&stream->tips, &node, 1);
  return CUDA_SUCCESS;
}

CUresult capture_record(CUevent event, CUstream stream) {
  REQUIRE(!stream->capture || !stream->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
  event->recorded = true;
  event->capture_id = stream->capture ? stream->capture->id : 0;
  event->tips.count = 0;
  node_set_add(&event->tips, stream->tips.items, stream->tips.count);
  return CUDA_SUCCESS;
}

CUresult capture_wait(CUstream stream, CUevent event) {
  Capture *capture = capture_of(event);
  if (!capture && stream->capture && event->recorded)
    return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  if (!capture) return CUDA_SUCCESS;
  REQUIRE(!capture->invalidated, STREAM_CAPTURE_INVALIDATED);
  if (stream == &legacy_stream) return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (stream->capture && stream->capture != capture) {
    stream->capture->invalidated = true;
    return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  if (!stream->capture) {
    stream->capture = capture;
    stream->next_in_capture = capture->origin->next_in_capture;
    capture->origin->next_in_capture = stream;
  }
  node_set_add(&stream->tips, event->tips.items, event->tips.count);
  return CUDA_SUCCESS;
}

void simInvalidateCapture(CUstream stream) { stream->capture->invalidated = true; }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  ENTER(LOOKUP);
  CUstreamCaptureMode previous = thread_mode;
  thread_mode = *mode;
  *mode = previous;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  ENTER(LOCKED);
  return cuStreamBeginCaptureToGraph(stream, NULL, NULL, NULL, 0, mode);
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *after,
                                     const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode) {
  ENTER(LOCKED);
  TRY(resolve_stream(&stream));
  REQUIRE(stream != &legacy_stream, STREAM_CAPTURE_UNSUPPORTED);
  REQUIRE(!stream->capture, ILLEGAL_STATE);
  Capture *capture = captures;
  while (capture < END_OF_CAPTURES && capture->id) capture++;
  REQUIRE(capture < END_OF_CAPTURES, OUT_OF_MEMORY);
  *capture = (Capture){.id = ++last_id, .mode = mode, .thread = pthread_self(), .owns_graph = !graph, .origin = stream};
  capture->graph = graph ? graph : new_graph();
  stream->capture = capture;
  node_set_add(&stream->tips, after, count);
  open_captures++;
  return CUDA_SUCCESS;
}

// Whether the origin's tips follow the tips of every forked stream. Captured nodes follow only earlier ones.
static bool all_joined(const Capture *capture) {
  CUgraph graph = capture->graph;
  for (size_t i = 0; i < graph->count; i++) graph->nodes[i]->joined = false;
  for (size_t i = 0; i < capture->origin->tips.count; i++) capture->origin->tips.items[i]->joined = true;
  for (size_t i = graph->count; i--;)
    for (size_t j = 0; graph->nodes[i]->joined && j < graph->nodes[i]->after.count; j++)
      graph->nodes[i]->after.items[j]->joined = true;
  for (CUstream stream = capture->origin; stream; stream = stream->next_in_capture)
    for (size_t i = 0; i < stream->tips.count; i++)
      if (!stream->tips.items[i]->joined) return false;
  return true;
}

static void close_capture(Capture *capture) {
  for (CUstream stream = capture->origin, next; stream; stream = next) {
    next = stream->next_in_capture;
    stream->next_in_capture = NULL;
    stream->capture = NULL;
    node_set_clear(&stream->tips);
  }
  capture->id = 0;
  open_captures--;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  ENTER(LOCKED);
  TRY(resolve_stream(&stream));
  Capture *capture = stream->capture;
  if (graph) *graph = NULL;
  REQUIRE(capture, ILLEGAL_STATE);
  if (stream != capture->origin) return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  bool may_end = capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || pthread_equal(capture->thread, pthread_self());
  CUresult error = !may_end               ? CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD
                   : capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                   : !all_joined(capture) ? CUDA_ERROR_STREAM_CAPTURE_UNJOINED
                                          : CUDA_SUCCESS;
  close_capture(capture);
  if (error && capture->owns_graph) delete_graph(capture->graph);
  if (!error && graph) *graph = capture->graph;
  return error ? fail(error) : CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  ENTER(HOT);
  return cuStreamGetCaptureInfo_v3(stream, status, NULL, NULL, NULL, NULL, NULL);
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id) {
  ENTER(HOT);
  return cuStreamGetCaptureInfo_v3(stream, status, id, NULL, NULL, NULL, NULL);
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **tips, size_t *count) {
  ENTER(HOT);
  return cuStreamGetCaptureInfo_v3(stream, status, id, graph, tips, NULL, count);
}

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **tips, const CUgraphEdgeData **edges, size_t *count) {
  ENTER(HOT);
  TRY(resolve_stream(&stream));
  if (stream == &legacy_stream) TRY(refuse_legacy_stream(false));
  Capture *capture = stream->capture;
  *status = !capture               ? CU_STREAM_CAPTURE_STATUS_NONE
            : capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
  if (id) *id = capture->id;
  if (graph) *graph = capture->graph;
  if (tips) *tips = stream->tips.items;
  if (edges) *edges = NULL;
  if (count) *count = stream->tips.count;
  return CUDA_SUCCESS;
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, size_t count, unsigned flags) {
  ENTER(LOCKED);
  TRY(resolve_stream(&stream));
  REQUIRE(stream->capture, ILLEGAL_STATE);
  if (flags & CU_STREAM_SET_CAPTURE_DEPENDENCIES) stream->tips.count = 0;
  node_set_add(&stream->tips, nodes, count);
  return CUDA_SUCCESS;
}
