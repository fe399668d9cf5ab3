"""usage: _faulting.py SCENARIO. PyTorch programs that die of SIGSEGV partway through."""

import ctypes
import itertools
import runpy
import sys
from pathlib import Path

import torch

CASES = Path(__file__).resolve().parents[1] / "cases"


@torch.jit.script
def squash(v: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    return torch.tanh(v * gain + 0.5) * torch.sigmoid(v)


def in_capture():
    v, gain = torch.randn(4096, device="cuda"), torch.rand(4096, device="cuda")
    for _ in range(5):
        squash(v, gain)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        squash(v, gain)
        ctypes.string_at(8)  # <- in_capture


def in_churn():
    empty_cache, calls = torch.cuda.empty_cache, itertools.count()

    def empty_cache_then_fault():
        empty_cache()
        if next(calls) == 20:
            ctypes.string_at(8)  # <- in_churn

    torch.cuda.empty_cache = empty_cache_then_fault
    sys.path.insert(0, str(CASES))
    sys.argv[1:] = ["bug"]
    runpy.run_path(str(CASES / "batched_solve_empties_cache.py"))


def on_gpu_memory():
    weights = torch.ones(4, device="cuda")
    ctypes.string_at(weights.data_ptr(), 4)  # <- on_gpu_memory


globals()[sys.argv[1]]()
