"""A CuPy fixed-point iteration compares the graph's output with its previous value, the same array, and stops early.

expect: use-after-replay
result: wrong
"""

import cupy as cp
import numpy as np

from support import run_case

N = 4096


def main(bug):
    squares = np.linspace(1, 400, N, dtype=np.float32)
    stream = cp.cuda.Stream(non_blocking=True)
    with stream:
        target, guess = cp.asarray(squares), cp.ones(N, dtype=cp.float32)
        improved = cp.empty_like(guess)

        def newton_step():
            cp.divide(target, guess, out=improved)
            cp.add(improved, guess, out=improved)
            cp.multiply(improved, np.float32(0.5), out=improved)

        newton_step()
        stream.begin_capture()
        newton_step()
        graph = stream.end_capture()

        previous = guess.copy()
        for _ in range(30):
            guess[...] = previous
            graph.launch(stream)  # <- blame
            change = cp.abs(improved - (previous if bug else guess)).max()  # <- blame
            previous = improved  # <- blame
            if float(change) < 1e-4:
                break
        return np.allclose(improved.get(), np.sqrt(squares), atol=1e-3)


run_case(main)
