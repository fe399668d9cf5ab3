"""Correct: Triton's profiler, which brings a CUPTI of its own, is first imported after a graph has been replayed."""

import importlib
import tempfile
from pathlib import Path

import torch

from support import run_workload
from support.pytorch import capture


def main():
    x = torch.randn(256, 256, device="cuda")
    graph, output = capture(lambda: x.sin().cos())
    for _ in range(100):
        graph.replay()
    proton = importlib.import_module("triton.profiler")
    with tempfile.TemporaryDirectory() as folder:
        proton.start(f"{folder}/profile")
        with proton.scope("step"):
            x.sigmoid()
        torch.cuda.synchronize()
        proton.finalize()
        timed = "sigmoid" in Path(folder, "profile.hatchet").read_text()
    x.add_(1)
    graph.replay()
    return timed and torch.equal(output, x.sin().cos())


run_workload(main)
