"""A slot table is refreshed before every replay but one, and the replay follows a released slot's marker out of range.

expect: gpu-fault
result: error
"""

import numpy as np

from support import run_case
from support.driver import Gpu, close, device_floats, instantiate, random_arrays

N = 256
SOURCE = """
KERNEL gather(const float* cache, const unsigned* slots, float* dst, int n) { FOR_EACH(i, n) dst[i] = cache[slots[i]]; }
KERNEL release(unsigned* slots, int n) { FOR_EACH(i, n) slots[i] = 0xffffffff; }
"""


def main(bug):
    gpu = Gpu(SOURCE)
    (values,) = random_arrays(1, N)
    order = np.arange(N, dtype=np.uint32)[::-1].copy()
    cache, slots, dst = gpu.upload(values), gpu.upload(order), device_floats(N)

    def step():
        gpu.launch("gather", cache, slots, dst, N)
        gpu.launch("release", slots, 1)

    executable = instantiate(gpu.capture(step))
    correct = True
    for batch_changed in (True, True, True, True, False):
        if batch_changed or not bug:
            gpu.write(slots, order)  # <- blame
        gpu.replay(executable)  # <- blame
        correct &= close(gpu.read(dst, N), values[order])
    return correct


run_case(main)
