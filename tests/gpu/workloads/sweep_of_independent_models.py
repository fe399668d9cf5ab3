"""Correct: a test sweep builds forty unrelated models, and checks each one's graph with two replays."""

import torch

from support import run_workload


@torch.no_grad()
def matches_eager(width, x):
    model = torch.nn.Linear(64, width).cuda()
    want, graph = model(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = model(x)
    graph.replay()
    graph.replay()
    return torch.allclose(out, want, atol=1e-4)


def main():
    x = torch.randn(8, 64, device="cuda")
    return all(matches_eager(16 * n, x) for n in range(1, 41))


run_workload(main)
