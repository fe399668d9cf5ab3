"""An image index keeps the class token of each batch, a strided view of a vision transformer's static output.

expect: use-after-replay
result: wrong
"""

import torch
from transformers import ViTConfig, ViTModel

from support import run_case
from support.pytorch import Graphed, close, random_batches

BATCH, WIDTH = 4, 128


@torch.no_grad()
def main(bug):
    config = ViTConfig(
        hidden_size=WIDTH,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=32,
        patch_size=8,
    )
    model = ViTModel(config, add_pooling_layer=False).cuda().half().eval()
    batches = [images.half() for images in random_batches(5, BATCH, 3, 32, 32)]
    want = torch.cat([model(images).last_hidden_state[:, 0] for images in batches])

    graphed = Graphed(model, batches[0], warm_ups=2)
    if bug:
        tokens = []
        for images in batches:
            outputs = graphed(images)  # <- blame
            tokens.append(outputs.last_hidden_state[:, 0])  # <- blame
        index = torch.cat(tokens)  # <- blame
    else:
        index = torch.empty_like(want)
        for rows, images in zip(index.split(BATCH), batches, strict=True):
            rows.copy_(graphed(images).last_hidden_state[:, 0])
    return close(index, want, atol=1e-2)


run_case(main)
