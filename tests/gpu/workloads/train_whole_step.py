"""Correct: a conv + attention network, its backward pass and its optimizer in one graph; the loss is read now and
then.
"""

import torch
from torch import nn

from support import run_workload
from support.pytorch import warm_up


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 64, 3, 2, 1), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 256, 3, 2, 1))
        self.mix = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
        self.head = nn.Linear(256, 10)

    def forward(self, images):
        return self.head(self.mix(self.stem(images).flatten(2).transpose(1, 2)).mean(1))


model = Net().cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, capturable=True)
images, labels = torch.randn(32, 3, 32, 32, device="cuda"), torch.randint(10, (32,), device="cuda")


def step():
    with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
        loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss


def eager_step():
    optimizer.zero_grad(set_to_none=True)
    step()


warm_up(eager_step, times=3)
optimizer.zero_grad(set_to_none=True)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    static_loss = step()


def main():
    data = [(torch.randn(32, 3, 32, 32).pin_memory(), torch.randint(10, (32,)).pin_memory()) for _ in range(4)]
    logged = []
    for i in range(200):
        images.copy_(data[i % 4][0], non_blocking=True)
        labels.copy_(data[i % 4][1], non_blocking=True)
        graph.replay()
        if i % 50 == 0:
            logged.append(static_loss.item())
    return logged[-1] < logged[0]


run_workload(main)
