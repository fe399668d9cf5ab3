"""Correct: foreach and fused optimizers, inside and outside the graph, with and without mixed precision."""

import torch
from torch import nn

from support import run_workload
from support.pytorch import capture, mlp, random_batches

STEPS = 30


class Regression:
    def __init__(self, optimizer_type, **options):
        self.model = nn.Sequential(mlp(64), nn.LayerNorm(64).cuda(), mlp(64))
        self.optimizer = optimizer_type(self.model.parameters(), lr=3e-3, **options)
        self.batches = random_batches(3, 32, 64)
        self.x = self.batches[0].clone()

    def loss(self):
        self.optimizer.zero_grad(set_to_none=True)
        return nn.functional.mse_loss(self.model(self.x), self.x)

    def backward(self):
        loss = self.loss()
        loss.backward()
        return loss.detach()

    def learns(self, captured, after_replay=lambda: None):
        graph, static_loss = capture(captured, warm_ups=3)
        losses = []
        for step in range(STEPS):
            self.x.copy_(self.batches[step % len(self.batches)])
            graph.replay()
            after_replay()
            if step % 9 == 0:
                losses.append(static_loss.item())
        return losses[-1] < losses[0]


def inside_the_graph(**options):
    task = Regression(torch.optim.AdamW, capturable=True, **options)

    def step():
        loss = task.backward()
        task.optimizer.step()
        return loss

    return task.learns(step)


def foreach_inside():
    return inside_the_graph(foreach=True)


def fused_inside():
    return inside_the_graph(fused=True)


def foreach_outside_with_a_schedule_and_an_average():
    task = Regression(torch.optim.Adam, foreach=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(task.optimizer, STEPS)
    weights = [parameter.detach() for parameter in task.model.parameters()]
    average = [weight.clone() for weight in weights]

    def update():
        nn.utils.clip_grad_norm_(task.model.parameters(), 1.0, foreach=True)
        task.optimizer.step()
        schedule.step()
        torch._foreach_lerp_(average, weights, 0.1)

    return task.learns(task.backward, update)


def fused_outside():
    task = Regression(torch.optim.SGD, momentum=0.9, fused=True)
    return task.learns(task.backward, task.optimizer.step)


def autocast_with_a_gradient_scaler():
    task, scaler = Regression(torch.optim.Adam), torch.amp.GradScaler()

    def scaled_backward():
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            loss = task.loss()
        scaler.scale(loss).backward()
        return loss.detach()

    def update():
        scaler.step(task.optimizer)
        scaler.update()

    return task.learns(scaled_backward, update)


run_workload(
    foreach_inside,
    fused_inside,
    foreach_outside_with_a_schedule_and_an_average,
    fused_outside,
    autocast_with_a_gradient_scaler,
)
