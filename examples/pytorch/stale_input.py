"""A graph reads the tensor that it was captured with, whatever the name means later. Pass --fixed for the fix."""

import sys

import torch

start = torch.zeros(1, device="cuda")
position = start
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    angle = position * 10

angles = []
for _ in range(5):
    graph.replay()
    angles.append(angle.item())
    if "--fixed" in sys.argv:
        position.add_(1)  # fix: update in place
    else:
        position = position + 1  # bug: makes a new tensor, which the graph never reads

print("expected [0.0, 10.0, 20.0, 30.0, 40.0], got", angles)
