// The explicit node API.
#include "driver.h"

static CUresult add(NEW_NODE, CUgraphNodeType type) {
  REQUIRE(is_live(graph), INVALID_VALUE);
  for (size_t i = 0; i < n; i++) REQUIRE(is_live(after[i]), INVALID_VALUE);
  *node = add_node(graph, type, after, n);
  return CUDA_SUCCESS;
}

static CUresult check_node(CUgraphNode node, CUgraphNodeType type) {
  REQUIRE(is_live(node) && node->type == type, INVALID_VALUE);
  return CUDA_SUCCESS;
}

static CUresult check_node_in_exec(CUgraphExec exec, CUgraphNode node, CUgraphNodeType type) {
  REQUIRE(is_live(exec), INVALID_VALUE);
  return check_node(node, type);
}

static CUresult add_conditional(NEW_NODE, CUDA_CONDITIONAL_NODE_PARAMS *params) {
  REQUIRE(params->size && params->size <= MAX_BODIES, INVALID_VALUE);
  TRY(add(node, graph, after, n, CU_GRAPH_NODE_TYPE_CONDITIONAL));
  for (unsigned i = 0; i < params->size; i++) (*node)->bodies[i] = new_graph();
  params->phGraph_out = (*node)->bodies;
  return CUDA_SUCCESS;
}

CUresult cuGraphAddNode(NEW_NODE, CUgraphNodeParams *params) {
  ENTER(LOCKED);
  switch (params->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL: return cuGraphAddKernelNode_v2(node, graph, after, n, &params->kernel);
    case CU_GRAPH_NODE_TYPE_GRAPH: return cuGraphAddChildGraphNode(node, graph, after, n, params->graph.graph);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC: return cuGraphAddMemAllocNode(node, graph, after, n, &params->alloc);
    case CU_GRAPH_NODE_TYPE_CONDITIONAL: return add_conditional(node, graph, after, n, &params->conditional);
    default: return add(node, graph, after, n, params->type);
  }
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges,
                           size_t n, CUgraphNodeParams *params) {
  ENTER(LOCKED);
  return cuGraphAddNode(node, graph, after, n, params);
}

CUresult cuGraphAddKernelNode_v2(NEW_NODE, const CUDA_KERNEL_NODE_PARAMS *params) {
  ENTER(LOCKED);
  REQUIRE(is_live(params->func ? params->func : params->kern), INVALID_HANDLE);
  return add(node, graph, after, n, CU_GRAPH_NODE_TYPE_KERNEL);
}

CUresult cuGraphAddMemcpyNode(NEW_NODE, const CUDA_MEMCPY3D *params, CUcontext context) {
  ENTER(LOCKED);
  return add(node, graph, after, n, CU_GRAPH_NODE_TYPE_MEMCPY);
}

CUresult cuGraphAddMemsetNode(NEW_NODE, const CUDA_MEMSET_NODE_PARAMS *params, CUcontext context) {
  ENTER(LOCKED);
  return add(node, graph, after, n, CU_GRAPH_NODE_TYPE_MEMSET);
}

CUresult cuGraphAddHostNode(NEW_NODE, const CUDA_HOST_NODE_PARAMS *params) {
  ENTER(LOCKED);
  return add(node, graph, after, n, CU_GRAPH_NODE_TYPE_HOST);
}

CUresult cuGraphAddChildGraphNode(NEW_NODE, CUgraph child) {
  ENTER(LOCKED);
  REQUIRE(is_live(child), INVALID_VALUE);
  TRY(add(node, graph, after, n, CU_GRAPH_NODE_TYPE_GRAPH));
  (*node)->bodies[0] = clone_graph(child);
  return CUDA_SUCCESS;
}

CUresult cuGraphAddEmptyNode(NEW_NODE) {
  ENTER(LOCKED);
  return add(node, graph, after, n, CU_GRAPH_NODE_TYPE_EMPTY);
}

CUresult cuGraphAddMemAllocNode(NEW_NODE, CUDA_MEM_ALLOC_NODE_PARAMS *params) {
  ENTER(LOCKED);
  TRY(allocate_for_graph(&params->dptr, params->bytesize));
  return add(node, graph, after, n, CU_GRAPH_NODE_TYPE_MEM_ALLOC);
}

CUresult cuGraphAddMemFreeNode(NEW_NODE, CUdeviceptr address) {
  ENTER(LOCKED);
  return add(node, graph, after, n, CU_GRAPH_NODE_TYPE_MEM_FREE);
}

CUresult cuGraphKernelNodeSetParams_v2(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *params) {
  ENTER(LOCKED);
  return check_node(node, CU_GRAPH_NODE_TYPE_KERNEL);
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec exec, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *params) {
  ENTER(LOCKED);
  return check_node_in_exec(exec, node, CU_GRAPH_NODE_TYPE_KERNEL);
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec exec, CUgraphNode node, const CUDA_MEMCPY3D *params,
                                        CUcontext context) {
  ENTER(LOCKED);
  return check_node_in_exec(exec, node, CU_GRAPH_NODE_TYPE_MEMCPY);
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec exec, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *params,
                                        CUcontext context) {
  ENTER(LOCKED);
  return check_node_in_exec(exec, node, CU_GRAPH_NODE_TYPE_MEMSET);
}

CUresult cuGraphExecNodeSetParams(CUgraphExec exec, CUgraphNode node, CUgraphNodeParams *params) {
  ENTER(LOCKED);
  return check_node_in_exec(exec, node, params->type);
}

CUresult cuGraphNodeSetEnabled(CUgraphExec exec, CUgraphNode node, unsigned enabled) {
  ENTER(LOCKED);
  REQUIRE(is_live(exec) && is_live(node), INVALID_VALUE);
  return CUDA_SUCCESS;
}
