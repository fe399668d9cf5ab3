// What the files of the simulated driver share.
#pragma once
#define SIM_DRIVER
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "include/sim.h"

// ---- driver.c: entering a call, failing, and handles.

typedef enum {
  // Takes the driver's lock, and fails after a fault.
  LOCKED,
  // On the path of a launch: takes the lock only while a capture is open, so that launching threads do not contend.
  HOT,
  // Answers from state that does not change under it, even after a fault.
  LOOKUP,
} CallKind;

typedef struct {
  CUresult refusal;
  bool locked, outermost;
} Call;

Call enter(const char *symbol, CallKind kind);
void leave(Call *call);

// The first line of every export. The lock is released on any return.
#define ENTER(kind)                                                 \
  Call call_ __attribute__((cleanup(leave))) = enter(__func__, kind); \
  TRY(call_.refusal)

#define TRY(expression)              \
  do {                               \
    CUresult result_ = (expression); \
    if (result_) return result_;     \
  } while (0)

#define REQUIRE(condition, error)                    \
  do {                                               \
    if (!(condition)) return fail(CUDA_ERROR_##error); \
  } while (0)

// Both write to the driver's log and return `error`.
CUresult fail(CUresult error);
CUresult fail_saying(CUresult error, const char *format, ...) __attribute__((format(printf, 2, 3)));

// The first member of whatever a handle points to. Objects are recycled, latest first, and never freed: handles
// get reused as in the real driver, and a stale one can be refused.
typedef struct Object {
  bool live;
  struct Object *next_free;
} Object;

void *new_object(Object **free_list, size_t size);
void delete_object(Object **free_list, void *object);

static inline bool is_live(const void *object) { return object && ((const Object *)object)->live; }

// Whether `symbol` is a version of the call `name`.
bool is_version_of(const char *symbol, const char *name);

// ---- injection.c

CUresult run_injections(const char *symbol);
CUresult sticky_error(void);
void clear_fault(void);
// Only replays advance the GPU's clock.
uint64_t gpu_clock(void);
void run_replay(void);
bool gpu_is_busy(void);
// What the host learns by waiting for the GPU, or by asking.
CUresult wait_for_gpu(void);
CUresult query_gpu(void);

// ---- graphs.c, nodes.c

typedef struct {
  CUgraphNode *items;
  size_t count;
} NodeSet;

void node_set_add(NodeSet *set, const CUgraphNode *nodes, size_t count);
void node_set_clear(NodeSet *set);

enum { MAX_BODIES = 8 };

struct Node {
  Object object;
  CUgraphNodeType type;
  NodeSet after;
  // In a clone, the node that this one copies.
  CUgraphNode original;
  // A child graph, or the bodies of a conditional.
  CUgraph bodies[MAX_BODIES];
  bool joined;
};

struct Graph {
  Object object;
  CUgraphNode *nodes;
  size_t count;
};

CUgraph new_graph(void);
CUgraph clone_graph(CUgraph original);
void delete_graph(CUgraph graph);
CUgraphNode add_node(CUgraph graph, CUgraphNodeType type, const CUgraphNode *after, size_t count);

// ---- streams.c, captures.c

typedef struct Capture Capture;

struct Stream {
  Object object;
  bool blocking;
  unsigned long long id;
  Capture *capture;
  // The nodes that the next captured work will follow.
  NodeSet tips;
  CUstream next_in_capture;
};

struct Event {
  Object object;
  // The capture in which it was last recorded, or 0; and the stream's tips at that moment.
  cuuint64_t capture_id;
  NodeSet tips;
  bool recorded;
  // The GPU's clock when it was last recorded.
  uint64_t nanoseconds;
};

// Set while a `_ptsz` or `_ptds` variant runs.
extern _Thread_local bool null_is_per_thread;
extern struct Stream legacy_stream;
extern atomic_int open_captures;

// Replaces a null or special handle by the stream that it stands for.
CUresult resolve_stream(CUstream *stream);
// Resolves it, and applies the rule that the legacy stream cannot be used while a blocking stream is capturing.
CUresult use_stream(CUstream *stream);
// Puts work on a stream: a node when it is capturing, else nothing, since the GPU is not simulated.
// A kernel that reads %gridid stores the next id through its first argument. Any other does nothing.
void run_kernel(CUfunction function, void **params);
CUresult submit(CUstream stream, CUgraphNodeType type);

// The capture rules. Each returns an error, having invalidated the captures concerned, or success.
CUresult check_legacy_use(void);
CUresult check_potentially_unsafe(void);
CUresult check_no_capture_at_all(void);
CUresult check_not_capturing(CUstream stream);
CUresult check_not_captured(CUevent event, bool invalidates);
CUresult capture_work(CUstream stream, CUgraphNodeType type);
CUresult capture_record(CUevent event, CUstream stream);
CUresult capture_wait(CUstream stream, CUevent event);

// ---- memory.c

CUresult allocate_for_graph(CUdeviceptr *address, size_t bytes);
