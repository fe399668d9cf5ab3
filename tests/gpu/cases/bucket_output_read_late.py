"""Graphs for two batch sizes share a pool. A server runs both before it downloads either, and loses the small one's.

expect: pool-conflict
result: wrong
"""

import torch

from support import run_case
from support.pytorch import Graphed, close, mlp, random_batches


@torch.no_grad()
def main(bug):
    model = mlp(128)
    requests = list(zip(random_batches(4, 16, 128), random_batches(4, 32, 128), strict=True))
    want = [model(batch).cpu() for request in requests for batch in request]

    shared = {"pool": torch.cuda.graph_pool_handle(), "stream": torch.cuda.Stream()}
    buckets = {size: Graphed(model, torch.zeros(size, 128, device="cuda"), **shared) for size in (32, 16)}

    got = []
    for small, large in requests:
        pending = []
        for batch in (small, large):
            output = buckets[len(batch)](batch)  # <- blame
            pending.append(output if bug else output.clone())
        got += [output.cpu() for output in pending]  # <- blame
    return close(got, want)


run_case(main)
