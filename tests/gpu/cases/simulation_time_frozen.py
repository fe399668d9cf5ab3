"""A solver passes the step number to its kernel by value, so the driving force stops changing at the capture.

expect: frozen-scalar
result: wrong
"""

import numpy as np

from support import run_case
from support.driver import Gpu, close, instantiate

N, WARM_UPS, STEPS = 1024, 4, 20
SOURCE = """
KERNEL drive(float* field, int step, int n) { FOR_EACH(i, n) field[i] += sinf(0.3f * step); }
KERNEL drive_by_clock(float* field, const int* step, int n) { FOR_EACH(i, n) field[i] += sinf(0.3f * *step); }
KERNEL tick(int* step, int n) { FOR_EACH(i, n) step[i] += 1; }
"""


def main(bug):
    gpu = Gpu(SOURCE)
    field, clock = gpu.upload(np.zeros(N, dtype=np.float32)), gpu.upload(np.zeros(1, dtype=np.int32))

    def advance(step):
        if bug:
            gpu.launch("drive", field, step, N)  # <- blame
        else:
            gpu.launch("drive_by_clock", field, clock, N)
            gpu.launch("tick", clock, 1)

    for step in range(WARM_UPS):
        advance(step)
    executable = instantiate(gpu.capture(lambda: advance(WARM_UPS)))
    for _ in range(STEPS):
        gpu.replay(executable)
    return close(gpu.read(field, N), np.sin(0.3 * np.arange(WARM_UPS + STEPS)).sum())


run_case(main)
