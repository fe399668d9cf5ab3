"""TorchScript compiles a fused kernel only after it has profiled a call or two. Pass --fixed for the fix."""

import sys

import torch


@torch.jit.script
def gate(x: torch.Tensor) -> torch.Tensor:
    return x * torch.sigmoid(x * 2 + 1)


x = torch.zeros(4096, device="cuda")
gate(x)
if "--fixed" in sys.argv:
    for _ in range(4):
        gate(x)  # fix: warm up until nothing is left to compile

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = gate(x)  # bug: after one warm-up, this call is the one that compiles

graph.replay()
print("expected 0.0, got", y[0].item())
