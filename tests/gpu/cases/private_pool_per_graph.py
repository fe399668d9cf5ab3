"""Every batch size is captured into a pool of its own, so each graph holds its own copy of the temporaries.

expect: out-of-memory
result: error
"""

import torch

from support import run_case
from support.pytorch import MIB, capture, close, limit_memory

WIDTH = 4096


def energy(x):
    return (torch.tanh(x) * x).mean(dim=1)  # <- blame


def main(bug):
    limit_memory(512 * MIB)
    static_in = torch.randn(4096, WIDTH, device="cuda")
    side, pool = torch.cuda.Stream(), None if bug else torch.cuda.graph_pool_handle()
    graphs = {}
    for size in range(4096, 2048, -256):
        graphs[size] = capture(lambda rows=static_in[:size]: energy(rows), stream=side, pool=pool)  # <- blame

    graph, out = graphs[4096]
    graph.replay()
    return close(out[:8], energy(static_in[:8]))


run_case(main)
