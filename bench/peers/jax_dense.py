"""Workload `mlp` in JAX, with the whole epoch compiled. Usage: jax_dense.py SEED"""

import json
import sys
import time
from itertools import pairwise
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from torch_dense import GLOBAL_BATCH, read_split

Layers = list[tuple[jax.Array, jax.Array]]
State = tuple[Layers, optax.OptState]
optimizer = optax.adam(1e-3)


def logits(layers: Layers, x: jax.Array) -> jax.Array:
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def loss(layers: Layers, x: jax.Array, y: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits(layers, x), y).mean()


def epoch(state: State, x: jax.Array, y: jax.Array, batches: jax.Array) -> State:
    def step(state: State, batch: jax.Array) -> tuple[State, None]:
        layers, moments = state
        updates, moments = optimizer.update(jax.grad(loss)(layers, x[batch], y[batch]), moments)
        return (optax.apply_updates(layers, updates), moments), None

    last: State = jax.lax.scan(step, state, batches)[0]
    return last


def split(name: str) -> tuple[jax.Array, jax.Array]:
    x, y = read_split(Path("/usr/share/datasets/fashion-mnist"), name)
    return jnp.asarray(x.flatten(1).numpy()), jnp.asarray(y.int().numpy())


random = np.random.default_rng(int(sys.argv[1]))
first = [
    (jnp.asarray(random.uniform(-1, 1, (m, n)) / m**0.5, jnp.float32), jnp.zeros(n))
    for m, n in pairwise([784, 512, 256, 10])
]
state, (x, y), seconds = (first, optimizer.init(first)), split("train"), []
whole = len(x) // GLOBAL_BATCH * GLOBAL_BATCH
compiled = jax.jit(epoch, donate_argnums=0).lower(state, x, y, np.arange(whole).reshape(-1, GLOBAL_BATCH)).compile()
for _ in range(3):
    start = time.perf_counter()
    state = jax.block_until_ready(compiled(state, x, y, random.permutation(len(x))[:whole].reshape(-1, GLOBAL_BATCH)))
    seconds.append(time.perf_counter() - start)
test_x, test_y = split("t10k")
accuracy = float((logits(state[0], test_x).argmax(1) == test_y).mean())
print(json.dumps({"samples_per_s": whole / min(seconds), "accuracy": accuracy}))
