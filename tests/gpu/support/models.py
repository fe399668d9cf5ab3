"""Small models and training steps, for the programs that need more than a perceptron."""

import torch
from torch import nn

from support.pytorch import Graphed, mlp


def convnet(outputs=8):
    """Maps (N, 3, H, W) to (N, outputs, H, W), in evaluation mode."""
    layers = [nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, outputs, 3, padding=1)]
    return nn.Sequential(*layers).cuda().eval()


def reconstruct(model, batch):
    """Leaves the gradients of an autoencoder's loss in `.grad`, and returns that loss."""
    model.zero_grad(set_to_none=True)
    loss = nn.functional.mse_loss(model(batch), batch)
    loss.backward()
    return loss.detach()


class Trainer:
    """An autoencoder and its optimizer. A call is one step. Every instance starts from the same weights."""

    def __init__(self, width):
        torch.manual_seed(1)
        self.model = mlp(width)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-2, capturable=True)

    def __call__(self, batch):
        loss = reconstruct(self.model, batch)
        self.optimizer.step()
        return loss

    def state_tensors(self):
        moments = [value for state in self.optimizer.state.values() for value in state.values()]
        return [parameter.detach() for parameter in self.model.parameters()] + moments


def graphed_and_eager_trainers(example):
    """A trainer, its step as a graph, and an eager twin. Both have taken one step, on `example`."""
    trainer, twin = Trainer(example.shape[-1]), Trainer(example.shape[-1])
    twin(example)
    return trainer, Graphed(trainer, example), twin
