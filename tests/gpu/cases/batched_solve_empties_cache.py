"""Complex batched solves with empty_cache() after every sample: the same segments go back to the driver and return.

expect: allocator-churn
result: correct
"""

import gc

import torch

from support import run_case


def separate(bins, frames, channels):
    signal = torch.randn(bins, frames, channels, dtype=torch.complex64, device="cuda")
    outer = signal.unsqueeze(-1) * signal.conj().unsqueeze(-2)
    identity = torch.eye(channels, dtype=torch.complex64, device="cuda").expand(bins, -1, -1)
    worst = 0.0
    for _ in range(4):
        covariance = (outer * torch.rand(bins, frames, 1, 1, device="cuda")).mean(1) + identity
        inverse = torch.linalg.solve(covariance, identity)
        worst = max(worst, (covariance @ inverse - identity).abs().max().item())
    return worst


def main(bug):
    torch.manual_seed(0)
    worst = 0.0
    for _ in range(40):
        worst = max(worst, separate(256, 400, 6))
        gc.collect(0)
        if bug:
            torch.cuda.empty_cache()  # <- blame
    return worst < 1e-3


run_case(main)
