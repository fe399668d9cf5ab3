"""A column is subtracted from a row, and broadcasting asks for a 4 TiB result, which the driver refuses outright.

expect: out-of-memory
result: error
"""

import cupy as cp
import numpy as np

from support import run_case

N = 1 << 20


def main(bug):
    prediction, target = cp.asarray(np.ones((N, 1), dtype=np.float32)), cp.zeros(N, dtype=cp.float32)
    residual = (prediction if bug else prediction.ravel()) - target  # <- blame
    return np.allclose(residual.get(), 1)


run_case(main)
