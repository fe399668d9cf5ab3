"""An Euler step makes a new CuPy array of the field, so the graph computes the rate of the initial field for ever.

expect: stale-input
result: wrong
"""

import cupy as cp
import numpy as np

from support import run_case

N, STEPS, DT = 16384, 12, np.float32(0.25)


def main(bug):
    want = np.linspace(0.1, 3, N, dtype=np.float32)
    stream = cp.cuda.Stream(non_blocking=True)
    with stream:
        initial, rate = cp.asarray(want), cp.empty(N, dtype=cp.float32)
        cp.sin(initial, out=rate)
        stream.begin_capture()
        cp.sin(initial, out=rate)
        graph = stream.end_capture()

        field = initial
        for _ in range(STEPS):
            graph.launch(stream)
            if bug:
                field = field - DT * rate  # <- blame
            else:
                field -= DT * rate
            want = want - DT * np.sin(want)
        return np.allclose(field.get(), want, atol=1e-4)


run_case(main)
