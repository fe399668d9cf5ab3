"""Two graphs that share a pool, and so their temporaries, are replayed at the same time on two streams.

expect: unsynchronized-replay
result: wrong
"""

import torch

from support import run_case
from support.pytorch import Graphed, close, random_batches


def relax(field):
    for _ in range(100):
        field = field + 0.01 * field.sin()
    return field.sum(dim=1)


def main(bug):
    fields = random_batches(2, 2048, 4096)
    want = [relax(field) for field in fields]
    options = {"pool": torch.cuda.graph_pool_handle() if bug else None, "stream": torch.cuda.Stream()}
    graphs = [Graphed(relax, field, **options) for field in fields]
    lanes = [torch.cuda.Stream() for _ in graphs]
    torch.cuda.synchronize()

    correct = True
    for _ in range(3):
        for lane, graphed in zip(lanes, graphs, strict=True):
            with torch.cuda.stream(lane):
                graphed.graph.replay()  # <- blame
        torch.cuda.synchronize()
        correct &= close([graphed.output for graphed in graphs], want, atol=1e-2)
    return correct


run_case(main)
