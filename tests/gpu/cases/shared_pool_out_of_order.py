"""Two graphs share a pool and replay against capture order, so the first one's temporaries land on the second one's
live output.

expect: pool-conflict
result: wrong
"""

import torch
from torch import nn

from support import run_case
from support.pytorch import close, warm_up

BATCH, WIDTH = 32, 128


class ImageTower(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(WIDTH, 4 * WIDTH)
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


@torch.no_grad()
def main(bug):
    image_tower = ImageTower().cuda().eval()
    text_tower = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()).cuda().eval()
    pairs = [(torch.randn(BATCH, WIDTH).cuda(), torch.randn(BATCH, WIDTH).cuda()) for _ in range(4)]
    want = [image_tower(image) @ text_tower(text).T for image, text in pairs]

    image_in = torch.zeros(BATCH, WIDTH, device="cuda")
    text_in = torch.zeros(BATCH, WIDTH, device="cuda")
    side = warm_up(lambda: (image_tower(image_in), text_tower(text_in)))
    pool = torch.cuda.graph_pool_handle()
    image_graph, text_graph = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(image_graph, pool=pool, stream=side):
        image_out = image_tower(image_in)
    with torch.cuda.graph(text_graph, pool=pool, stream=side):
        text_out = text_tower(text_in)

    got = []
    for image, text in pairs:
        image_in.copy_(image)
        text_in.copy_(text)
        if bug:
            text_graph.replay()
            image_graph.replay()  # <- blame
            got.append(image_out @ text_out.T)  # <- blame
        else:
            image_graph.replay()
            text_graph.replay()
            got.append(image_out @ text_out.T)
    return close(got, want)


run_case(main)
