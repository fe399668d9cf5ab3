"""The last layer starts a weight prefetch for the next step on a copy stream that never rejoins the capturing
stream.

expect: capture-unjoined, at a callee
result: error
"""

import torch

from support import run_case
from support.pytorch import capture, close, random_batches

BATCH, WIDTH, LAYERS = 16, 256, 4


class OffloadedStack:
    def __init__(self, weights, join_last_prefetch):
        self.host = [w.pin_memory() for w in weights]
        self.slots = [weights[0].cuda(), weights[1].cuda()]
        self.copier = torch.cuda.Stream()
        self.join_last_prefetch = join_last_prefetch

    def prefetch(self, layer):
        self.copier.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.copier):
            self.slots[layer % 2].copy_(self.host[layer], non_blocking=True)

    def compute(self, layer, x):
        return torch.tanh(x @ self.slots[layer % 2])

    def __call__(self, x):
        for layer in range(LAYERS - 1):
            self.prefetch(layer + 1)
            x = self.compute(layer, x)
            torch.cuda.current_stream().wait_stream(self.copier)
        if self.join_last_prefetch:
            self.prefetch(0)
            x = self.compute(LAYERS - 1, x)
            torch.cuda.current_stream().wait_stream(self.copier)
        else:
            self.prefetch(0)  # <- blame
            x = self.compute(LAYERS - 1, x)
        return x


@torch.no_grad()
def main(bug):
    weights = [torch.randn(WIDTH, WIDTH) / WIDTH**0.5 for _ in range(LAYERS)]
    batches = random_batches(4, BATCH, WIDTH)
    want = torch.stack(batches)
    for weight in weights:
        want = torch.tanh(want @ weight.cuda())

    model = OffloadedStack(weights, join_last_prefetch=not bug)
    static_in = torch.zeros(BATCH, WIDTH, device="cuda")
    graph, static_out = capture(lambda: model(static_in))

    got = []
    for batch in batches:
        static_in.copy_(batch)
        graph.replay()
        got.append(static_out.clone())
    return close(torch.stack(got), want)


run_case(main)
