"""A copy stream uploads the next batch into the static input without waiting for the replay that still reads it.

expect: unsynchronized-replay
result: wrong
"""

import torch

from support import run_case
from support.pytorch import SlowRefiner, capture, close


@torch.no_grad()
def main(bug):
    refiner = SlowRefiner()
    latent = torch.randn(*SlowRefiner.SHAPE, device="cuda")
    host_styles = [torch.randn(SlowRefiner.SHAPE[1]).pin_memory() for _ in range(3)]
    refined = refiner(latent)
    want = [refined @ style.cuda() for style in host_styles]

    static_style = torch.zeros_like(host_styles[0], device="cuda")
    graph, static_out = capture(lambda: refiner(latent) @ static_style)
    got = [torch.empty_like(static_out) for _ in host_styles]
    compute, copier = torch.cuda.current_stream(), torch.cuda.Stream()
    torch.cuda.synchronize()

    for style, result in zip(host_styles, got, strict=True):
        if not bug:
            copier.wait_stream(compute)
        with torch.cuda.stream(copier):
            static_style.copy_(style, non_blocking=True)  # <- blame
        compute.wait_stream(copier)
        graph.replay()  # <- blame
        result.copy_(static_out)
    return close(got, want, atol=1e-2)


run_case(main)
