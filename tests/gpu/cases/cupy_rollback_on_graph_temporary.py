"""A captured CuPy expression's temporaries go back to the general pool, and launches overwrite the backup that gets
one of them.

expect: graph-use-after-free
result: wrong
"""

import cupy as cp
import numpy as np

from support import run_case

CELLS, ROUNDS, DRAFT = 1 << 16, 4, 3


class SpeculativeFilter:
    def __init__(self, stream, own_pool):
        self.stream, self.pool = stream, cp.cuda.MemoryPool() if own_pool else cp.get_default_memory_pool()
        self.state, self.signal = cp.zeros(CELLS, cp.float32), cp.zeros(CELLS, cp.float32)
        with cp.cuda.using_allocator(self.pool.malloc):
            self.update()
            stream.synchronize()
            stream.begin_capture()
            self.update()
            self.graph = stream.end_capture()

    def update(self):
        self.state += cp.tanh(self.signal - self.state) * cp.float32(0.5)  # <- blame

    def feed(self, signal):
        self.signal.set(signal, self.stream)
        self.graph.launch(self.stream)

    def speculate(self, signals, accept):
        backup = self.state.copy()  # <- blame
        for signal in signals:
            self.feed(signal)
        if not accept:
            cp.copyto(self.state, backup)


def main(bug):
    signals = np.random.default_rng(0).standard_normal((ROUNDS, DRAFT, CELLS), dtype=np.float32)
    verdicts = [True, False, True, False]
    want = np.zeros(CELLS, np.float32)
    for signal in signals[verdicts].reshape(-1, CELLS):
        want += np.tanh(signal - want) * 0.5
    with cp.cuda.Stream(non_blocking=True) as stream:
        model = SpeculativeFilter(stream, own_pool=not bug)
        for draft, accept in zip(signals, verdicts):
            model.speculate(draft, accept)
        got = model.state.get(stream)
        stream.synchronize()
    return np.allclose(got, want, atol=1e-4)


run_case(main)
