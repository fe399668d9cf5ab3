"""A watchdog thread polls the event of earlier work while the main thread captures in the process-wide mode.

expect: capture-cross-thread
result: error
"""

from concurrent.futures import ThreadPoolExecutor

import torch

from support import run_case
from support.pytorch import Graphed, matches_eager, mlp, random_batches


@torch.no_grad()
def main(bug):
    model, batches = mlp(64), random_batches(4, 32, 64)
    model(batches[0])
    earlier_work = torch.cuda.current_stream().record_event()

    def poll():
        return earlier_work.query()  # <- blame

    with ThreadPoolExecutor(max_workers=1, thread_name_prefix="watchdog") as watchdog:

        def forward(x):
            hidden = model(x)
            watchdog.submit(poll).exception()  # makes the overlap, a matter of luck in real runs, certain
            return hidden.softmax(dim=-1)

        graphed = Graphed(forward, batches[0], capture_error_mode="global" if bug else "thread_local")
        return matches_eager(graphed, forward, batches)


run_case(main)
