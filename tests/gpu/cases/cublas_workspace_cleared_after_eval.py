"""Tearing down an evaluation graph drops the stream's cuBLAS workspace, which the training graph still scribbles in.

expect: graph-use-after-free
result: wrong
"""

import torch

from support import run_case

ROWS, WIDTH, TABLE_ROWS = 65536, 64, 131072


class CovarianceTracker:
    def __init__(self, stream):
        self.batch = torch.zeros(ROWS, WIDTH, device="cuda")
        self.total = torch.zeros(WIDTH, WIDTH, device="cuda")
        self.accumulate()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.accumulate()

    def accumulate(self):
        self.total.add_(self.batch.t() @ self.batch, alpha=1 / ROWS)

    def update(self, batch):
        self.batch.copy_(batch)
        self.graph.replay()


class Evaluator:
    def __init__(self, covariance, stream):
        self.probe = torch.ones(8, WIDTH, device="cuda")
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.energy = (self.probe @ covariance).square().mean()

    def run(self):
        self.graph.replay()
        return self.energy.item()

    def close(self, drop_workspaces):
        self.graph.reset()
        if drop_workspaces:
            torch._C._cuda_clearCublasWorkspaces()  # <- blame


def main(bug):
    torch.manual_seed(0)
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        table = torch.randn(TABLE_ROWS, WIDTH, device="cuda")
        batches = [torch.randn(ROWS, WIDTH, device="cuda") for _ in range(6)]
        tracker = CovarianceTracker(stream)
        for batch in batches[:3]:
            tracker.update(batch)
        evaluator = Evaluator(tracker.total, stream if bug else torch.cuda.Stream())
        print("energy", evaluator.run())
        evaluator.close(drop_workspaces=bug)
        checkpoint = table.clone()
        for batch in batches[3:]:
            tracker.update(batch)
        damaged = (checkpoint != table).sum().item()
        print("damaged checkpoint values:", damaged)
        want = sum(batch.t() @ batch for batch in batches) / ROWS
        return damaged == 0 and torch.allclose(tracker.total, want, rtol=1e-3, atol=1e-3)


run_case(main)
