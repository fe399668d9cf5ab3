"""A TorchScript function is warmed up too few times, so its fuser compiles and loads a kernel inside the capture.

expect: jit-in-capture
result: correct
"""

import torch

from support import run_case
from support.pytorch import warm_up


@torch.jit.script
def squash(v: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    return torch.tanh(v * gain + 0.5) * torch.sigmoid(v) - v * 0.25


def main(bug):
    v, gain = torch.randn(4096, device="cuda"), torch.rand(4096, device="cuda")
    warm_up(lambda: squash(v, gain), times=1 if bug else 5)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = squash(v, gain)  # <- blame
    v.copy_(torch.randn_like(v))
    graph.replay()
    return torch.allclose(out, torch.tanh(v * gain + 0.5) * torch.sigmoid(v) - v * 0.25, atol=1e-5)


run_case(main)
