"""With CuPy's memory pool switched off, every temporary of the loop is a cudaMalloc and a cudaFree.

expect: allocator-churn
result: correct
"""

import cupy as cp
import numpy as np

from support import run_case

N, STEPS = 1 << 22, 300


def main(bug):
    if bug:
        cp.cuda.set_allocator(None)
    level = cp.zeros(N, dtype=cp.float32)
    for _ in range(STEPS):
        level = level * 0.5 + 1  # <- blame
    return np.allclose(level.get(), 2)


run_case(main)
