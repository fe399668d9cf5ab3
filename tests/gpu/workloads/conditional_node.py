"""Correct: a graph loops on the device with a conditional node. Some CUPTI versions crash on these."""

from cuda.bindings import driver as cu

from support import run_workload
from support.driver import Gpu, check, close, device_floats, instantiate, random_arrays

N, ROUNDS = 1024, 5
SOURCE = """
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);
KERNEL reset(int* left, int rounds, int n) { FOR_EACH(i, n) *left = rounds; }
KERNEL count_down(int* left, unsigned long long loop, int n) {
    FOR_EACH(i, n) cudaGraphSetConditional(loop, --*left > 0);
}
"""
ASSIGN_DEFAULT = 1  # CU_GRAPH_COND_ASSIGN_DEFAULT: every launch starts with the condition true


def main():
    gpu = Gpu(SOURCE)
    frames = random_arrays(4, N)
    state, left = device_floats(N), check(cu.cuMemAlloc(4))

    graph = check(cu.cuGraphCreate(0))
    start = gpu.add_kernel(graph, [], "reset", left, ROUNDS, 1)
    loop = check(cu.cuGraphConditionalHandleCreate(graph, gpu.context, 1, ASSIGN_DEFAULT))
    node = cu.CUgraphNodeParams()
    node.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    node.conditional.handle = loop
    node.conditional.type = cu.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
    node.conditional.size = 1
    node.conditional.ctx = gpu.context
    check(cu.cuGraphAddNode(graph, [start], None, 1, node))

    body = node.conditional.phGraph_out[0]
    doubled = gpu.add_kernel(body, [], "scale", state, state, 2.0, N)
    gpu.add_kernel(body, [doubled], "count_down", left, loop, 1)
    return close(gpu.process(instantiate(graph), state, state, frames), [2**ROUNDS * frame for frame in frames])


run_workload(main)
