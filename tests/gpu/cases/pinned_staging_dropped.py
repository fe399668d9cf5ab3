"""A captured upload's pinned staging tensor is dropped into PyTorch's pinned cache, which hands it to the data loader.

expect: graph-host-memory
result: wrong
"""

import torch

from support import run_case
from support.pytorch import capture, close

WIDTH = 256


def main(bug):
    host_gains = torch.rand(WIDTH)
    host_batches = [torch.randn(WIDTH) for _ in range(4)]
    static_in = torch.zeros(WIDTH, device="cuda")
    staging = {"gains": host_gains.pin_memory()}  # <- blame

    def step():
        return static_in * staging["gains"].to("cuda", non_blocking=True)  # <- blame

    graph, static_out = capture(step)
    if bug:
        staging.clear()  # <- blame
    torch.cuda.synchronize()

    got = []
    for batch in host_batches:
        static_in.copy_(batch.pin_memory(), non_blocking=True)
        graph.replay()
        got.append(static_out.cpu())
    return close(got, [batch * host_gains for batch in host_batches])


run_case(main)
