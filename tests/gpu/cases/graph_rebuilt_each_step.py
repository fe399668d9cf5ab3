"""One argument changes at every step, so the whole graph is built and instantiated again for a single launch.

expect: graph-churn
result: correct
"""

from cuda.bindings import driver as cu

from support import run_case
from support.driver import Gpu, check, close, device_floats, instantiate, random_arrays

N, NODES, STEPS = 1024, 100, 200


def build(gpu, src, state, gain):
    graph = check(cu.cuGraphCreate(0))
    first = last = gpu.add_kernel(graph, [], "scale", src, state, gain, N)
    for _ in range(NODES):
        last = gpu.add_kernel(graph, [last], "add", state, src, state, N)
    return graph, first, instantiate(graph)  # <- blame


def main(bug):
    gpu = Gpu()
    (frame,) = random_arrays(1, N)
    src, state = gpu.upload(frame), device_floats(N)
    graph, first, executable = build(gpu, src, state, 0.0)
    got = []
    for step in range(STEPS):
        if bug:
            check(cu.cuGraphExecDestroy(executable))
            check(cu.cuGraphDestroy(graph))
            graph, first, executable = build(gpu, src, state, float(step))  # <- blame
        else:
            gpu.set_kernel(executable, first, "scale", src, state, float(step), N)
        gpu.replay(executable)
        got.append(gpu.read(state, N))
    return close(got, [(step + NODES) * frame for step in range(STEPS)])


run_case(main)
