"""A custom CuPy kernel inside a PyTorch module launches on the default stream, so the graph silently leaves it out.

expect: capture-missed-work
result: wrong
"""

import torch
from torch import nn

# isort: split
import cupy as cp  # after torch, so that both use the CUDA libraries that torch ships
import numpy as np

from support import run_case
from support.pytorch import Graphed, close, random_batches

BATCH, WIDTH = 32, 256
SOURCE = r"""
extern "C" __global__ void softsign(const float* src, float* dst, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) dst[i] = src[i] / (1.0f + fabsf(src[i]));
}
"""


class FusedSoftsign(nn.Module):
    def __init__(self, follow_torch_stream):
        super().__init__()
        self.follow_torch_stream = follow_torch_stream
        self.kernel = cp.RawKernel(SOURCE, "softsign")

    def forward(self, x):
        y = torch.empty_like(x)
        grid, block = ((x.numel() + 255) // 256,), (256,)
        args = (np.uint64(x.data_ptr()), np.uint64(y.data_ptr()), np.int32(x.numel()))
        if self.follow_torch_stream:
            with cp.cuda.Stream.from_external(torch.cuda.current_stream()):
                self.kernel(grid, block, args)
        else:
            self.kernel(grid, block, args)  # <- blame
        return y


@torch.no_grad()
def main(bug):
    up, down = nn.Linear(WIDTH, 2 * WIDTH).cuda(), nn.Linear(2 * WIDTH, WIDTH).cuda()
    model = nn.Sequential(up, FusedSoftsign(follow_torch_stream=not bug), down).eval()
    batches = random_batches(4, BATCH, WIDTH)
    want = [down(nn.functional.softsign(up(batch))) for batch in batches]

    graphed = Graphed(model, torch.zeros(BATCH, WIDTH, device="cuda"))
    got = [graphed(batch).clone() for batch in batches]
    return close(got, want)


run_case(main)
