"""A streaming model carries its state over by rebinding, so every chunk starts again from the initial state.

expect: stale-input
result: wrong
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import capture, close, random_batches


@torch.no_grad()
def main(bug):
    cell = nn.GRUCell(64, 64).cuda()
    chunks = random_batches(8, 16, 64)
    initial = torch.zeros(16, 64, device="cuda")
    want = initial
    for chunk in chunks:
        want = cell(chunk, want)

    static_chunk = torch.zeros_like(chunks[0])
    graph, new_state = capture(lambda: cell(static_chunk, initial))
    state = initial
    for chunk in chunks:
        static_chunk.copy_(chunk)
        graph.replay()
        if bug:
            state = new_state.clone()  # <- blame
        else:
            state.copy_(new_state)
    return close(state, want)


run_case(main)
