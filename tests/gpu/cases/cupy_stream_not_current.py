"""The capturing stream is never made current, so CuPy runs the step at once elsewhere and the graph is empty.

expect: capture-missed-work
result: wrong
"""

import cupy as cp
import numpy as np

from support import run_case

N, STEPS = 4096, 10


def main(bug):
    position, velocity = cp.zeros(N, dtype=cp.float32), cp.asarray(np.linspace(0, 1, N, dtype=np.float32))
    cp.add(position, velocity, out=position)
    cp.cuda.Device().synchronize()

    stream = cp.cuda.Stream(non_blocking=True)
    if not bug:
        stream.use()
    stream.begin_capture()  # <- blame
    cp.add(position, velocity, out=position)  # <- blame
    graph = stream.end_capture()

    for _ in range(STEPS):
        graph.launch(stream)  # <- blame
    cp.cuda.Device().synchronize()
    return np.allclose(position.get(), (1 + STEPS) * velocity.get(), atol=1e-4)


run_case(main)
