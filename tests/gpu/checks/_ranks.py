"""Under torchrun: each rank replays a graph on batches from DataLoader workers. The ranks share one GPU."""

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

BATCHES = 12

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
samples = torch.randn(BATCHES * 8, 64)
static_input = torch.zeros(8, 64, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    static_output = static_input.square().sum()

total = torch.zeros(())
for batch in DataLoader(samples, batch_size=8, num_workers=2, pin_memory=True):
    static_input.copy_(batch)
    graph.replay()
    total += static_output.item()
totals = torch.stack([total, samples.square().sum()])
dist.all_reduce(totals)
print("RESULT correct\n" if torch.isclose(*totals) else "RESULT wrong\n", end="", flush=True)
dist.destroy_process_group()
