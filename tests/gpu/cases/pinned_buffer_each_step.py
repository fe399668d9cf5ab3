"""Every upload pins a new staging buffer and frees it afterwards, which costs far more than the copy.

expect: allocator-churn
result: correct
"""

import numpy as np
from cuda.bindings import driver as cu

from support import run_case
from support.driver import Gpu, check, close, device_floats, pinned_floats, random_arrays

N, STEPS = 1 << 20, 100


def main(bug):
    gpu = Gpu()
    (frame,) = random_arrays(1, N)
    src, total = device_floats(N), gpu.upload(np.zeros(N, dtype=np.float32))
    reused = pinned_floats(N)
    for _ in range(STEPS):
        staging = pinned_floats(N) if bug else reused  # <- blame
        staging[:] = frame
        gpu.write(src, staging)
        gpu.launch("add", total, src, total, N)
        gpu.wait()
        if bug:
            check(cu.cuMemFreeHost(staging.ctypes.data))  # <- blame
    return close(gpu.read(total, N), STEPS * frame)


run_case(main)
