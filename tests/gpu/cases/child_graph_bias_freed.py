"""A stage is torn down once its graph is embedded in a parent. The parent copied its nodes, but not its bias buffer.

expect: graph-use-after-free
result: wrong
"""

from cuda.bindings import driver as cu

from support import run_case
from support.driver import Gpu, check, close, device_floats, instantiate, random_arrays

N = 4096


def main(bug):
    gpu = Gpu()
    host_bias, other, *frames = random_arrays(6, N)
    src, middle, dst = (device_floats(N) for _ in range(3))

    bias = gpu.upload(host_bias)
    stage = check(cu.cuGraphCreate(0))
    gpu.add_kernel(stage, [], "add", middle, bias, dst, N)

    pipeline = check(cu.cuGraphCreate(0))
    first = gpu.add_kernel(pipeline, [], "scale", src, middle, 2.0, N)
    check(cu.cuGraphAddChildGraphNode(pipeline, [first], 1, stage))
    executable = instantiate(pipeline)

    gpu.wait()
    check(cu.cuGraphDestroy(stage))
    if bug:
        check(cu.cuMemFree(bias))  # <- blame
    gpu.upload(other)  # takes the freed address
    return close(gpu.process(executable, src, dst, frames), [2 * frame + host_bias for frame in frames])


run_case(main)
