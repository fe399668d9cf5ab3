"""A prompt is encoded once and used at every step, but it lies in the pool where the denoiser keeps its temporaries.

expect: pool-conflict
result: wrong
"""

import torch

from support import run_case
from support.pytorch import Graphed, close, mlp


def sample(encode, denoise, prompt, latents, keep):
    condition = keep(encode(prompt))  # <- blame
    for _ in range(6):
        guided = latents + condition  # <- blame
        latents = latents - 0.3 * denoise(guided)  # <- blame
    return latents


@torch.no_grad()
def main(bug):
    denoiser, encoder = mlp(128).bfloat16(), mlp(32, 128).bfloat16()
    latents = torch.randn(16, 8, 128, device="cuda", dtype=torch.bfloat16)
    prompt = torch.randn(8, 32, device="cuda", dtype=torch.bfloat16)
    want = sample(encoder, denoiser, prompt, latents, torch.clone)

    shared = {"pool": torch.cuda.graph_pool_handle(), "stream": torch.cuda.Stream()}
    denoise = Graphed(denoiser, latents, **shared)
    encode = Graphed(encoder, prompt, **shared)
    return close(sample(encode, denoise, prompt, latents, torch.detach if bug else torch.clone), want, atol=4e-2)


run_case(main)
