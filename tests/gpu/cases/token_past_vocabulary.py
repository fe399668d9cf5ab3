"""One padding token lies just past the embedding table, and the replay's assertion surfaces at a later, innocent line.

expect: gpu-fault
result: error
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import capture, close, mlp

VOCAB, LENGTH = 100, 8


@torch.no_grad()
def main(bug):
    model = nn.Sequential(nn.Embedding(VOCAB, 32).cuda(), mlp(32))
    static_tokens = torch.zeros(LENGTH, dtype=torch.long, device="cuda")
    graph, static_out = capture(lambda: model(static_tokens))

    correct = True
    for length in (LENGTH, LENGTH, LENGTH - 1):
        tokens = torch.randint(VOCAB, (length,))
        padded = nn.functional.pad(tokens, (0, LENGTH - length), value=VOCAB if bug else 0)
        static_tokens.copy_(padded)  # <- blame
        graph.replay()  # <- blame
        correct &= close(static_out[:length].cpu(), model(tokens.cuda()).cpu())
    return correct


run_case(main)
