"""Filter windows live only in a small lru_cache, which evicts those that the first graphs' Triton kernels read.

expect: graph-use-after-free
result: wrong
"""

import functools

import torch
import triton
import triton.language as tl

from support import run_case
from support.pytorch import Graphed, close

FRAMES, LENGTH, DECAYS = 16, 512, (1.0, 2.0, 4.0, 8.0, 16.0)


@triton.jit
def apply_window(frames_ptr, window_ptr, out_ptr, LENGTH: tl.constexpr):
    columns = tl.arange(0, LENGTH)
    offsets = tl.program_id(0) * LENGTH + columns
    tl.store(out_ptr + offsets, tl.load(frames_ptr + offsets) * tl.load(window_ptr + columns))


def make_window(decay):
    return torch.linspace(0, -decay, LENGTH).exp().cuda()  # <- blame


def main(bug):
    window = functools.lru_cache(maxsize=2 if bug else None)(make_window)  # <- blame

    def taper(decay, frames):
        out = torch.empty_like(frames)
        apply_window[(FRAMES,)](frames, window(decay), out, LENGTH=LENGTH)  # <- blame
        return out

    frames = torch.randn(FRAMES, LENGTH, device="cuda")
    graphs = {}
    for decay in DECAYS:
        window(decay)  # <- blame
        graphs[decay] = Graphed(functools.partial(taper, decay), frames)
    got = [graphs[decay](frames).clone() for decay in DECAYS]
    return close(got, [frames * make_window(decay) for decay in DECAYS])


run_case(main)
