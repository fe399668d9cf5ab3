"""The attention mask is a local of the function that captures, so it is freed when that function returns.

expect: graph-use-after-free
result: wrong
"""

import torch

from support import run_case
from support.pytorch import capture, close, random_batches

LENGTH, WIDTH = 64, 64


def causal_mask():
    return torch.full((LENGTH, LENGTH), float("-inf")).triu(1).cuda()


def attend(x, mask):
    return (x @ x.T / WIDTH + mask).softmax(dim=-1) @ x


def set_up(static_in, keep_alive):
    mask = causal_mask()  # <- blame
    if keep_alive is not None:
        keep_alive.append(mask)
    return capture(lambda: attend(static_in, mask))


def main(bug):
    static_in, constants = torch.zeros(LENGTH, WIDTH, device="cuda"), []
    graph, static_out = set_up(static_in, None if bug else constants)  # <- blame

    batches = random_batches(4, LENGTH, WIDTH)  # the first takes the mask's memory
    got = []
    for batch in batches:
        static_in.copy_(batch)
        graph.replay()
        got.append(static_out.clone())
    return close(got, [attend(batch, causal_mask()) for batch in batches])


run_case(main)
