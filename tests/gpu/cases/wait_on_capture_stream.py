"""The caller waits on the stream that captured the graph, not the one replaying it, and downloads the output too
early.

expect: unsynchronized-replay
result: wrong
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import capture, close, random_batches

ROWS, WIDTH, ROUNDS = 2048, 4096, 40


class Refiner(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, 4)

    def forward(self, x):
        for _ in range(ROUNDS):  # tens of milliseconds, so the early read always loses the race
            x = x + 0.02 * torch.tanh(self.layer(x))
        return self.head(x)


@torch.no_grad()
def main(bug):
    model = Refiner().cuda().eval()
    batches = random_batches(3, ROWS, WIDTH)
    want = [model(batch).cpu() for batch in batches]

    static_in = torch.zeros(ROWS, WIDTH, device="cuda")
    capture_stream, worker_stream = torch.cuda.Stream(), torch.cuda.Stream()
    graph, static_out = capture(lambda: model(static_in), stream=capture_stream)
    torch.cuda.synchronize()

    got = []
    for batch in batches:
        with torch.cuda.stream(worker_stream):
            static_in.copy_(batch)
            graph.replay()
        if bug:
            capture_stream.synchronize()  # <- blame
            got.append(static_out.cpu())  # <- blame
        else:
            worker_stream.synchronize()
            got.append(static_out.cpu())
    torch.cuda.synchronize()
    return close(got, want, atol=1e-3)


run_case(main)
