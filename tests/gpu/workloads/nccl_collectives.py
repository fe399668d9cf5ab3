"""Correct: NCCL collectives in a graph, on one rank, with the process group's watchdog thread running."""

import os

import torch
import torch.distributed as dist

from support import run_workload
from support.pytorch import Graphed, matches_eager, mlp, random_batches

os.environ |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0"}


@torch.no_grad()
def collectives_match_eager():
    model, batches = mlp(64), random_batches(6, 32, 64)

    def forward(x):
        partial = model(x)
        dist.all_reduce(partial)
        dist.all_reduce(partial, op=dist.ReduceOp.AVG)
        gathered = torch.empty_like(partial)
        dist.all_gather_into_tensor(gathered, partial)
        return gathered + x

    graphed = Graphed(forward, batches[0], warm_ups=3, capture_error_mode="thread_local")
    return matches_eager(graphed, forward, batches)


def main():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=torch.device("cuda", 0))
    correct = collectives_match_eager()  # its graph must be gone before the communicator is destroyed
    dist.destroy_process_group()
    return correct


run_workload(main)
