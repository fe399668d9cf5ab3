"""A warm reduce-overhead metric is stored for each data set, and read with .item() when the table is printed.

expect: use-after-replay
result: wrong
"""

import torch

from support import run_case
from support.pytorch import close


def mean_error(prediction, target):
    return (prediction - target).abs().mean()


@torch.no_grad()
def main(bug):
    target = torch.randn(32, 64, device="cuda")
    predictions = {f"noise {level}": target + level * torch.randn_like(target) for level in range(1, 7)}
    want = [mean_error(prediction, target).item() for prediction in predictions.values()]

    compiled = torch.compile(mean_error, mode="reduce-overhead")
    for _ in range(3):
        compiled(predictions["noise 1"], target)
    table = {}
    for name, prediction in predictions.items():
        torch.compiler.cudagraph_mark_step_begin()
        error = compiled(prediction, target)  # <- blame
        table[name] = error if bug else error.clone()  # <- blame
    got = [error.item() for error in table.values()]  # <- blame
    return close(torch.tensor(got), torch.tensor(want))


run_case(main)
