"""An accumulator is cleared by a memset with no stream, so it is cleared once and every replay adds to the last.

expect: capture-missed-work
result: wrong
"""

from cuda.bindings import driver as cu

from support import run_case
from support.driver import Gpu, check, close, device_floats, instantiate, random_arrays

N = 4096


def main(bug):
    gpu = Gpu()
    frames = random_arrays(4, N)
    src, total = device_floats(N), device_floats(N)

    def accumulate():
        if bug:
            check(cu.cuMemsetD32(total, 0, N))  # <- blame
        else:
            check(cu.cuMemsetD32Async(total, 0, N, gpu.stream))
        for _ in range(2):
            gpu.launch("add", total, src, total, N)

    executable = instantiate(gpu.capture(accumulate))
    check(cu.cuCtxSynchronize())
    return close(gpu.process(executable, src, total, frames), [2 * frame for frame in frames])


run_case(main)
