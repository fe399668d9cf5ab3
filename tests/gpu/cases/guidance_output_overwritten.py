"""The conditional prediction is kept through a no-op .to() while the same graph replays for the unconditional one.

expect: use-after-replay
result: wrong
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import Graphed, close

BATCH, WIDTH, STEPS, GUIDANCE = 8, 128, 6, 5.0


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(2 * WIDTH, 4 * WIDTH)
        self.out = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, latent, text):
        return self.out(nn.functional.silu(self.mix(torch.cat([latent, text], dim=-1))))


def guide_aliasing(predict, latent, prompt, negative):
    cond = predict(latent, prompt).to(torch.float32)  # <- blame
    uncond = predict(latent, negative)  # <- blame
    return uncond + GUIDANCE * (cond - uncond)  # <- blame


def guide_copying(predict, latent, prompt, negative):
    cond = predict(latent, prompt).to(torch.float32, copy=True)
    uncond = predict(latent, negative)
    return uncond + GUIDANCE * (cond - uncond)


def sample(guide, predict, latent, prompt, negative):
    for _ in range(STEPS):
        latent = latent - 0.1 * guide(predict, latent, prompt, negative)
    return latent


@torch.no_grad()
def main(bug):
    model = Denoiser().cuda().eval()
    noise, prompt, negative = (torch.randn(BATCH, WIDTH).cuda() for _ in range(3))
    want = sample(guide_copying, model, noise, prompt, negative)
    got = sample(guide_aliasing if bug else guide_copying, Graphed(model, noise, prompt), noise, prompt, negative)
    return close(got, want)


run_case(main)
