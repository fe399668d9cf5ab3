"""A checkpoint is copied to the CPU on a side stream that does not wait for the step which is still updating the state.

expect: unsynchronized-replay
result: wrong
"""

import torch

from support import run_case
from support.pytorch import SlowRefiner, capture, close

STEPS, SAVE_AT = 4, 2


@torch.no_grad()
def main(bug):
    refiner = SlowRefiner()
    state = torch.randn(*SlowRefiner.SHAPE, device="cuda")
    graph, _ = capture(lambda: state.copy_(refiner(state)))
    snapshot, want = torch.empty(SlowRefiner.SHAPE, pin_memory=True), torch.empty_like(state)
    compute, saver = torch.cuda.current_stream(), torch.cuda.Stream()
    torch.cuda.synchronize()

    for step in range(STEPS):
        graph.replay()  # <- blame
        if step == SAVE_AT:
            if not bug:
                saver.wait_event(compute.record_event())
            with torch.cuda.stream(saver):
                snapshot.copy_(state, non_blocking=True)  # <- blame
            compute.wait_stream(saver)
            want.copy_(state)
    torch.cuda.synchronize()
    return close(snapshot, want.cpu())


run_case(main)
