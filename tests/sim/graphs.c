// Graphs and their executables. Only their shape is kept.
#include "driver.h"

struct Exec {
  Object object;
  size_t node_count;
};

static Object *free_graphs, *free_nodes, *free_execs;

void node_set_add(NodeSet *set, const CUgraphNode *nodes, size_t count) {
  for (size_t i = 0; i < count; i++) {
    size_t at = 0;
    while (at < set->count && set->items[at] != nodes[i]) at++;
    if (at < set->count) continue;
    CUgraphNode node = nodes[i];
    set->items = realloc(set->items, ++set->count * sizeof *set->items);
    set->items[at] = node;
  }
}

void node_set_clear(NodeSet *set) {
  free(set->items);
  *set = (NodeSet){0};
}

CUgraph new_graph(void) { return new_object(&free_graphs, sizeof(struct Graph)); }

CUgraphNode add_node(CUgraph graph, CUgraphNodeType type, const CUgraphNode *after, size_t count) {
  CUgraphNode node = new_object(&free_nodes, sizeof *node);
  node->type = type;
  node_set_add(&node->after, after, count);
  graph->nodes = realloc(graph->nodes, (graph->count + 1) * sizeof *graph->nodes);
  return graph->nodes[graph->count++] = node;
}

// The edges are not copied: only a capture looks at them.
CUgraph clone_graph(CUgraph original) {
  CUgraph clone = new_graph();
  for (size_t i = 0; i < original->count; i++) {
    CUgraphNode from = original->nodes[i], to = add_node(clone, from->type, NULL, 0);
    to->original = from;
    for (size_t j = 0; j < MAX_BODIES && from->bodies[j]; j++) to->bodies[j] = clone_graph(from->bodies[j]);
  }
  return clone;
}

void delete_graph(CUgraph graph) {
  for (size_t i = 0; i < graph->count; i++) {
    CUgraphNode node = graph->nodes[i];
    for (size_t j = 0; j < MAX_BODIES && node->bodies[j]; j++) delete_graph(node->bodies[j]);
    node_set_clear(&node->after);
    delete_object(&free_nodes, node);
  }
  free(graph->nodes);
  delete_object(&free_graphs, graph);
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
  ENTER(LOCKED);
  *graph = new_graph();
  return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph *clone, CUgraph original) {
  ENTER(LOCKED);
  REQUIRE(is_live(original), INVALID_VALUE);
  *clone = clone_graph(original);
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER(LOCKED);
  REQUIRE(is_live(graph), INVALID_VALUE);
  delete_graph(graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  ENTER(LOCKED);
  REQUIRE(is_live(graph), INVALID_VALUE);
  for (size_t i = 0; nodes && i < *count; i++) nodes[i] = i < graph->count ? graph->nodes[i] : NULL;
  if (!nodes || *count > graph->count) *count = graph->count;
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
  ENTER(LOCKED);
  REQUIRE(is_live(node), INVALID_VALUE);
  *type = node->type;
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeFindInClone(CUgraphNode *node, CUgraphNode original, CUgraph clone) {
  ENTER(LOCKED);
  REQUIRE(is_live(clone), INVALID_VALUE);
  size_t at = 0;
  while (at < clone->count && clone->nodes[at]->original != original) at++;
  REQUIRE(at < clone->count, INVALID_VALUE);
  *node = clone->nodes[at];
  return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph) {
  ENTER(LOCKED);
  REQUIRE(is_live(node) && node->type == CU_GRAPH_NODE_TYPE_GRAPH, INVALID_VALUE);
  *graph = node->bodies[0];
  return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t count) {
  ENTER(LOCKED);
  for (size_t i = 0; i < count; i++) {
    REQUIRE(is_live(from[i]) && is_live(to[i]), INVALID_VALUE);
    node_set_add(&to[i]->after, &from[i], 1);
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags) {
  ENTER(LOCKED);
  TRY(check_potentially_unsafe());
  REQUIRE(is_live(graph), INVALID_VALUE);
  *exec = new_object(&free_execs, sizeof **exec);
  (*exec)->node_count = graph->count;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate_v2(CUgraphExec *exec, CUgraph graph, CUgraphNode *failed, char *log, size_t size) {
  ENTER(LOCKED);
  return cuGraphInstantiateWithFlags(exec, graph, 0);
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *exec, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *params) {
  ENTER(LOCKED);
  return cuGraphInstantiateWithFlags(exec, graph, params->flags);
}

CUresult cuGraphExecUpdate_v2(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *info) {
  ENTER(LOCKED);
  enum { UPDATED = 0, TOPOLOGY_CHANGED = 2 };
  REQUIRE(is_live(exec) && is_live(graph), INVALID_VALUE);
  *info = (CUgraphExecUpdateResultInfo){.result = exec->node_count == graph->count ? UPDATED : TOPOLOGY_CHANGED};
  REQUIRE(info->result == UPDATED, GRAPH_EXEC_UPDATE_FAILURE);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
  ENTER(LOCKED);
  TRY(check_potentially_unsafe());
  REQUIRE(is_live(exec), INVALID_VALUE);
  delete_object(&free_execs, exec);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  ENTER(HOT);
  REQUIRE(is_live(exec), INVALID_VALUE);
  TRY(use_stream(&stream));
  TRY(check_not_capturing(stream));
  run_replay();
  return CUDA_SUCCESS;
}
