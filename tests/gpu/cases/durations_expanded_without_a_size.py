"""A speech model repeats each phoneme by its duration, and repeat_interleave asks the GPU how long the result is.

expect: capture-unsafe-call
result: error
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import Graphed, close

DURATIONS = [1, 3, 2, 6, 4, 2, 5, 1]


@torch.no_grad()
def main(bug):
    embedding = nn.Embedding(40, 64).cuda()
    durations = torch.tensor(DURATIONS).cuda()
    frames = None if bug else sum(DURATIONS)

    def expand(phonemes):
        return embedding(phonemes).repeat_interleave(durations, dim=0, output_size=frames).tanh()  # <- blame

    utterances = [torch.randint(40, (len(DURATIONS),)).cuda() for _ in range(3)]
    graphed = Graphed(expand, utterances[0])
    return close([graphed(phonemes).clone() for phonemes in utterances], [expand(phonemes) for phonemes in utterances])


run_case(main)
