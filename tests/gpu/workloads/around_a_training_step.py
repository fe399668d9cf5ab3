"""Correct: the housekeeping around a captured training step: averages, checkpoints, rollbacks and validation."""

import copy

import torch
from torch.utils.checkpoint import checkpoint

from support import run_workload
from support.models import convnet, graphed_and_eager_trainers, reconstruct
from support.pytorch import Graphed, close, flat_parameters, mlp, random_batches


def same_weights(trainer, twin):
    return close(flat_parameters(trainer.model), flat_parameters(twin.model), atol=1e-3)


def average_kept_out_of_place_for_export():
    batches = random_batches(8, 32, 64)
    trainer, step, twin = graphed_and_eager_trainers(batches[0])

    def train(step, model):
        averages = [weight.detach().clone() for weight in model.parameters()]
        for batch in batches:
            step(batch)
            averages = [0.9 * old + 0.1 * new.detach() for old, new in zip(averages, model.parameters(), strict=True)]
        return averages

    return close(train(step, trainer.model), train(twin, twin.model), atol=1e-3)


def target_network_synced_now_and_then():
    batches = random_batches(12, 32, 64)
    trainer, step, _ = graphed_and_eager_trainers(batches[0])
    target = mlp(64).requires_grad_(False)
    graphed_target, correct = Graphed(target, batches[0]), True
    for index, batch in enumerate(batches):
        step(batch + 0.1 * graphed_target(batch))
        lag = [new.detach() - old for new, old in zip(trainer.model.parameters(), target.parameters(), strict=True)]
        correct &= all(bool(difference.isfinite().all()) for difference in lag)
        if index % 5 == 4:
            target.load_state_dict(trainer.model.state_dict())
    return correct and close(graphed_target(batches[0]), target(batches[0]))


def checkpoint_downloaded_while_training_goes_on():
    batches = random_batches(9, 32, 64)
    trainer, step, twin = graphed_and_eager_trainers(batches[0])
    compute, saver, saved, want = torch.cuda.current_stream(), torch.cuda.Stream(), [], []
    for index, batch in enumerate(batches):
        step(batch)
        twin(batch)
        if index % 3 == 0:
            staged = flat_parameters(trainer.model)
            saver.wait_stream(compute)
            with torch.cuda.stream(saver):
                saved.append(torch.empty(staged.shape, pin_memory=True).copy_(staged, non_blocking=True))
            staged.record_stream(saver)
            del staged
            want.append(flat_parameters(twin.model))
    saver.synchronize()
    return close(saved, [weights.cpu() for weights in want], atol=1e-3)


def rolled_back_in_place():
    batches = random_batches(6, 32, 64)
    trainer, step, twin = graphed_and_eager_trainers(batches[0])
    backup = [tensor.clone() for tensor in trainer.state_tensors()]
    for batch in batches:
        step(100 * batch)
    torch._foreach_copy_(trainer.state_tensors(), backup)
    del backup
    for batch in batches:
        step(batch)
        twin(batch)
    return same_weights(trainer, twin)


def cache_emptied_and_ragged_batch_run_once_an_epoch():
    batches, (ragged,) = random_batches(40, 32, 64), random_batches(1, 4099, 64)
    trainer, step, twin = graphed_and_eager_trainers(batches[0])
    correct = True
    for _ in range(4):
        for batch in batches:
            loss, twin_loss = step(batch), twin(batch)
        with torch.no_grad():
            correct &= close([loss, trainer.model(ragged)], [twin_loss, twin.model(ragged)], atol=1e-2)
        torch.cuda.empty_cache()
    return correct


def activations_recomputed_in_the_graph():
    blocks = torch.nn.Sequential(mlp(64), mlp(64), mlp(64))
    twin, batches = copy.deepcopy(blocks), random_batches(4, 32, 64)

    def backward(batch):
        blocks.zero_grad(set_to_none=True)
        hidden = batch
        for block in blocks:
            hidden = checkpoint(block, hidden, use_reentrant=False, preserve_rng_state=False)
        torch.nn.functional.mse_loss(hidden, batch).backward()

    graphed, correct = Graphed(backward, batches[0]), True
    for batch in batches:
        graphed(batch)
        reconstruct(twin, batch)
        correct &= close([p.grad for p in blocks.parameters()], [p.grad for p in twin.parameters()])
    return correct


@torch.no_grad()
def batch_norm_recalibrated_then_evaluated():
    network, batches = convnet(), random_batches(6, 4, 3, 16, 16)
    twin = copy.deepcopy(network)
    evaluate = Graphed(network, batches[0])
    calibrate = Graphed(network.train(), batches[0])
    twin.train()(batches[0])
    for batch in batches:
        calibrate(batch)
        twin(batch)
    return close(evaluate(batches[0]), twin.eval()(batches[0]), atol=1e-3)


run_workload(
    average_kept_out_of_place_for_export,
    target_network_synced_now_and_then,
    checkpoint_downloaded_while_training_goes_on,
    rolled_back_in_place,
    cache_emptied_and_ragged_batch_run_once_an_epoch,
    activations_recomputed_in_the_graph,
    batch_norm_recalibrated_then_evaluated,
)
