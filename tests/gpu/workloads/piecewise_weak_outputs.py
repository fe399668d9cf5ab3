"""Correct: the serving pattern. Graph pieces for many sizes share one pool, eager attention runs between them, and
each piece's output is held only weakly, so the allocator sees it freed while later pieces still read it.
"""

import random

import torch
from torch import nn

from support import run_workload

WIDTH, SIZES = 256, (32, 16, 8, 4)


def weak(tensor):
    storage = torch._C._construct_storage_from_data_pointer(tensor.data_ptr(), tensor.device, tensor.nbytes)
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(storage, 0, tensor.shape, tensor.stride())


def attend(x, out):
    torch.matmul((x @ x.T / WIDTH).softmax(-1), x, out=out)


@torch.no_grad()
def main():
    torch.manual_seed(0)
    first, second = (nn.Sequential(nn.Linear(WIDTH, 512), nn.GELU(), nn.Linear(512, WIDTH)).cuda() for _ in range(2))
    tokens, attended = torch.zeros(2, max(SIZES), WIDTH, device="cuda")

    def eager(x):
        hidden, mixed = first(x), torch.empty_like(x)
        attend(hidden, mixed)
        return second(mixed) + hidden

    pool, pieces = torch.cuda.graph_pool_handle(), {}
    for size in SIZES:
        eager(tokens[:size])
        before, after = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(before, pool=pool):
            hidden = first(tokens[:size])
        with torch.cuda.graph(after, pool=pool):
            out = second(attended[:size]) + hidden
        pieces[size] = before, weak(hidden), after, weak(out)
        del hidden, out

    correct = True
    for size in random.Random(0).choices(SIZES, k=60):
        before, hidden, after, out = pieces[size]
        x = torch.randn(size, WIDTH, device="cuda")
        tokens[:size].copy_(x)
        before.replay()
        attend(hidden, attended[:size])
        after.replay()
        correct &= torch.allclose(out, eager(x), atol=1e-4)
    return correct


run_workload(main)
