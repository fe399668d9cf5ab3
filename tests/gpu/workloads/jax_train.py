"""Correct: a jitted JAX training loop; XLA builds and updates CUDA graphs (command buffers) on its own."""

import os

import jax
import jax.numpy as jnp

from support import run_workload

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # read at the first use of the GPU

keys = jax.random.split(jax.random.key(0), 8)
x, y = jax.random.normal(keys[6], (64, 256)), jax.random.normal(keys[7], (64, 256))


def loss(weights):
    hidden = x
    for weight in weights:
        hidden = jnp.tanh(hidden @ weight)
    return jnp.mean((hidden - y) ** 2)


@jax.jit
def step(weights):
    value, grads = jax.value_and_grad(loss)(weights)
    return value, [w - 0.5 * g for w, g in zip(weights, grads, strict=True)]


def main():
    weights = [jax.random.normal(key, (256, 256)) / 16 for key in keys[:6]]
    losses = []
    for _ in range(50):
        value, weights = step(weights)
        losses.append(value)
    return float(losses[-1]) < float(losses[0])


run_workload(main)
