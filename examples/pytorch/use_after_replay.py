"""A graph has one output tensor, and every replay overwrites it. Pass --fixed for the fix."""

import sys

import torch

x = torch.zeros(4, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x * x

squares = []
for value in (1, 2, 3):
    x.fill_(value)
    graph.replay()
    if "--fixed" in sys.argv:
        squares.append(y.clone())  # fix: copy the result out before the next replay
    else:
        squares.append(y)

table = torch.stack(squares)  # bug: all three entries are the same tensor
print("expected [1.0, 4.0, 9.0], got", table[:, 0].tolist())
