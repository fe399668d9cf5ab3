"""Nothing runs during a capture, so the host cannot ask for a value. Pass --fixed for the fix."""

import sys

import torch

x = torch.tensor([1.0, 2.0, 4.0], device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    if "--fixed" in sys.argv:
        y = x / x.max()  # fix: leave the value on the GPU
    else:
        y = x / x.max().item()  # bug: .item() waits for the GPU

graph.replay()
print("expected [0.25, 0.5, 1.0], got", y.tolist())
