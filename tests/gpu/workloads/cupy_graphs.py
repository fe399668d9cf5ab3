"""Correct: CuPy graphs whose arrays stay alive, while other arrays come and go in the same memory pool."""

import cupy as cp
import numpy as np

from support import run_workload

N = 4096


def capture_on(stream, step):
    step()
    stream.begin_capture()
    step()
    return stream.end_capture()


def eager_temporaries_between_replays():
    with cp.cuda.Stream(non_blocking=True) as stream:
        state, increment = cp.zeros(N, dtype=cp.float32), cp.asarray(np.ones(N, dtype=np.float32))
        graph = capture_on(stream, lambda: cp.add(state, increment, out=state))
        got = []
        for _ in range(20):
            graph.launch(stream)
            got.append((state + increment + increment).get()[0])
    return got == list(range(4, 24))


def two_graphs_ping_pong():
    with cp.cuda.Stream(non_blocking=True) as stream:
        ping, pong, increment = (cp.asarray(np.full(N, value, dtype=np.float32)) for value in (0, 0, 1))
        forth = capture_on(stream, lambda: cp.add(ping, increment, out=pong))
        back = capture_on(stream, lambda: cp.add(pong, increment, out=ping))
        for _ in range(10):
            forth.launch(stream)
            back.launch(stream)
        return np.array_equal(ping.get(), np.full(N, 22))


run_workload(eager_temporaries_between_replays, two_graphs_ping_pong)
