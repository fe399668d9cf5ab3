"""Correct: JAX's profiler starts after XLA has built and launched its graphs, and must see kernels and leave them working."""

import os
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp

from support import run_workload

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # read at the first use of the GPU


@jax.jit
def step(x):
    for _ in range(8):
        x = jnp.tanh(jnp.cumsum(x, axis=0).T)
    return x


def main():
    x = jnp.ones((64, 64))
    for _ in range(10):
        x = step(x)
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            step(x).block_until_ready()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    on_gpu = [plane for plane in profile.planes if "GPU" in plane.name]
    events = sum(len(list(line.events)) for plane in on_gpu for line in plane.lines)
    print(events, "GPU events")
    return events >= 8 and bool(jnp.isfinite(step(x)).all())


run_workload(main)
