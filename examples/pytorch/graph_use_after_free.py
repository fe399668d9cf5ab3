"""A graph holds addresses, not tensors, so it keeps nothing alive. Pass --fixed for the fix."""

import sys

import torch

x = torch.ones(4, device="cuda")
weight = torch.full((4,), 2.0, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x * weight

checkpoint = torch.full((4,), 3.0)
if "--fixed" in sys.argv:
    weight.copy_(checkpoint)  # fix: write into the tensor that the graph knows
else:
    weight = checkpoint.cuda()  # bug: frees the tensor that the graph reads

graph.replay()
print("expected 3.0, got", y[0].item())
