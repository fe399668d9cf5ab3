"""After a buffer moves, cuGraphExecKernelNodeSetParams repoints only one of the two nodes that read it.

expect: graph-use-after-free
result: wrong
"""

from cuda.bindings import driver as cu

from support import run_case
from support.driver import Gpu, check, close, device_floats, instantiate, random_arrays

N = 4096


def main(bug):
    gpu = Gpu()
    old_values, new_values, *frames = random_arrays(6, N)
    src, middle, dst = (device_floats(N) for _ in range(3))
    offsets = gpu.upload(old_values)

    graph = check(cu.cuGraphCreate(0))
    first = gpu.add_kernel(graph, [], "add", src, offsets, middle, N)
    second = gpu.add_kernel(graph, [first], "add", middle, offsets, dst, N)
    executable = instantiate(graph)
    before = close(gpu.process(executable, src, dst, frames), [frame + 2 * old_values for frame in frames])

    moved = gpu.upload(new_values)
    check(cu.cuMemFree(offsets))  # <- blame
    gpu.set_kernel(executable, first, "add", src, moved, middle, N)
    if not bug:
        gpu.set_kernel(executable, second, "add", middle, moved, dst, N)
    return before and close(gpu.process(executable, src, dst, frames), [frame + 2 * new_values for frame in frames])


run_case(main)
