"""A server sleeps by unmapping its memory and wakes at the same addresses, but restores only its parameters.

expect: graph-use-after-free
result: wrong
"""

import torch
from cuda.bindings import driver as cu

from support import run_case
from support.driver import check, create_memory, map_memory

WIDTH, PAGE = 256, 2 << 20


class Sleeper:
    """A float32 matrix whose address outlives its memory."""

    def __init__(self, value):
        self.address = check(cu.cuMemAddressReserve(PAGE, 0, 0, 0))
        self.map(create_memory(PAGE))
        self.__cuda_array_interface__ = {
            "shape": tuple(value.shape),
            "typestr": "<f4",
            "data": (int(self.address), False),
            "version": 2,
        }
        self.tensor = torch.as_tensor(self, device="cuda").copy_(value)

    def map(self, memory):
        map_memory(self.address, PAGE, memory)
        self.memory = memory

    def sleep_and_wake(self):
        torch.cuda.synchronize()
        fresh = create_memory(PAGE)
        check(cu.cuMemUnmap(self.address, PAGE))  # <- blame
        check(cu.cuMemRelease(self.memory))
        self.map(fresh)  # <- blame


def main(bug):
    torch.manual_seed(0)
    saved_weight, saved_table = torch.randn(WIDTH, WIDTH) / 16, torch.randn(8, WIDTH)
    x = torch.zeros(8, WIDTH, device="cuda")
    weight, table = Sleeper(saved_weight), Sleeper(saved_table)
    torch.tanh((x + table.tensor) @ weight.tensor)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = torch.tanh((x + table.tensor) @ weight.tensor)
    correct = True
    for _ in range(3):
        request = torch.randn(8, WIDTH)
        x.copy_(request)
        graph.replay()
        correct &= torch.allclose(out.cpu(), torch.tanh((request + saved_table) @ saved_weight), atol=1e-3)
        weight.sleep_and_wake()
        table.sleep_and_wake()
        weight.tensor.copy_(saved_weight)
        if not bug:
            table.tensor.copy_(saved_table)
    return correct


run_case(main)
