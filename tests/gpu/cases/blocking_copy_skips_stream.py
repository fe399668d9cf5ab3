"""A blocking copy is trusted to wait for the graph, but it waits only for blocking streams and this one is not.

expect: unsynchronized-replay
result: wrong
"""

import numpy as np
from cuda.bindings import driver as cu

from support import run_case
from support.driver import Gpu, check, close, device_floats, instantiate, random_arrays

N = 4096
SOURCE = """
KERNEL slow_square(const float* src, float* dst, int n) {
    for (long long start = clock64(); clock64() - start < 100000000;) {}  // so that the copy always comes too early
    FOR_EACH(i, n) dst[i] = src[i] * src[i];
}
"""


def main(bug):
    gpu = Gpu(SOURCE)
    frames = random_arrays(3, N)
    src, dst = device_floats(N), device_floats(N)
    executable = instantiate(gpu.capture(lambda: gpu.launch("slow_square", src, dst, N)))

    got = [np.empty(N, dtype=np.float32) for _ in frames]
    for frame, result in zip(frames, got, strict=True):
        gpu.write(src, frame)
        gpu.replay(executable)  # <- blame
        if not bug:
            gpu.wait()
        check(cu.cuMemcpyDtoH(result.ctypes.data, dst, result.nbytes))  # <- blame
    gpu.wait()
    return close(got, [frame * frame for frame in frames])


run_case(main)
