"""The warm-up uses CuPy's default float64 and the capture float32, so NVRTC compiles a new kernel inside the capture.

expect: jit-in-capture, as a note
result: correct
"""

import cupy as cp
import numpy as np

from support import run_case

N = 4096
damp = cp.ElementwiseKernel("T x", "T y", "y = x / (1 + x * x)", "damp")


def main(bug):
    frame = np.linspace(-3, 3, N, dtype=np.float32)
    with cp.cuda.Stream(non_blocking=True) as stream:
        static_in, static_out = cp.zeros(N, dtype=cp.float32), cp.zeros(N, dtype=cp.float32)
        damp(cp.zeros(N) if bug else static_in)
        stream.begin_capture()
        damp(static_in, static_out)  # <- blame
        graph = stream.end_capture()

        static_in.set(frame)
        graph.launch(stream)
        return np.allclose(static_out.get(), frame / (1 + frame * frame), atol=1e-5)


run_case(main)
