"""A little of everything that the timeline shows: a capture, replays, two streams, NVTX ranges and one bug."""

import torch
from torch import nn
from torch.cuda import nvtx

model = nn.Sequential(nn.Linear(2048, 4096), nn.GELU(), nn.Linear(4096, 2048)).cuda().requires_grad_(False)
request, x = torch.randn(1024, 2048).pin_memory(), torch.zeros(1024, 2048, device="cuda")
scale = torch.ones(1024, 2048, device="cuda")
main, side = torch.cuda.current_stream(), torch.cuda.Stream()

side.wait_stream(main)
with torch.cuda.stream(side):
    (model(x) * scale).sum().item()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    y = model(x) * scale
    graph.capture_end()

for number in range(6):
    if number == 3:
        scale = torch.full_like(scale, 0.5)  # frees the tensor that the graph reads
    with nvtx.range("request"):
        with torch.cuda.stream(side):
            x.copy_(request, non_blocking=True)
        main.wait_stream(side)
        graph.replay()
        y.sum().item()
