"""Two stages replay on two streams, and the second waits for an event recorded before the first, not after it.

expect: unsynchronized-replay
result: wrong
"""

import torch

from support import run_case
from support.pytorch import SlowRefiner, capture, close


@torch.no_grad()
def main(bug):
    encoder = SlowRefiner()
    batches = [torch.randn(*SlowRefiner.SHAPE, device="cuda") for _ in range(3)]
    want = [encoder(batch).mean(dim=1).cpu() for batch in batches]

    static_in = torch.zeros_like(batches[0])
    encode, features = capture(lambda: encoder(static_in))
    pool, pooled = capture(lambda: features.mean(dim=1))
    first, second = torch.cuda.Stream(), torch.cuda.Stream()

    got = []
    for batch in batches:
        torch.cuda.synchronize()
        with torch.cuda.stream(first):
            static_in.copy_(batch)
            copied = first.record_event()
            encode.replay()  # <- blame
            encoded = first.record_event()
        with torch.cuda.stream(second):
            second.wait_event(copied if bug else encoded)
            pool.replay()  # <- blame
            got.append(pooled.cpu())
    torch.cuda.synchronize()
    return close(got, want)


run_case(main)
