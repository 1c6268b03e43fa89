"""Workload `gpt` in JAX. Prints one JSON line. Compilation is left out of the time.

python jax_gpt.py TEXT [STEPS]
"""

import json
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from torch_gpt import BATCH, CONTEXT, HEADS, LAYERS, WARM_UP_STEPS, WIDTH, Gpt, read_symbols

Weights = dict[str, jax.Array]
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 2000
schedule = optax.warmup_cosine_decay_schedule(1e-5, 1e-3, WARM_UP_STEPS, steps, 1e-4)
optimizer = optax.chain(
    optax.clip_by_global_norm(1.0),
    optax.adamw(schedule, b2=0.99, weight_decay=0.1, mask=lambda weights: {k: w.ndim == 2 for k, w in weights.items()}),
)


def loss(weights: Weights, windows: jax.Array) -> jax.Array:
    def norm(name: str, x: jax.Array) -> jax.Array:
        return jax.nn.standardize(x, epsilon=1e-5) * weights[f"{name}.weight"]

    def linear(name: str, x: jax.Array) -> jax.Array:
        return x @ weights[f"{name}.weight"].T

    x = (weights["tokens.weight"][windows[:, :-1]] + weights["places.weight"]).reshape(-1, WIDTH)
    for block in (f"blocks.{i}" for i in range(LAYERS)):
        qkv = linear(f"{block}.qkv", norm(f"{block}.attention_norm", x)).reshape(-1, CONTEXT, 3, HEADS, WIDTH // HEADS)
        mixed = jax.nn.dot_product_attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], is_causal=True)
        x += linear(f"{block}.attention_out", mixed.reshape(-1, WIDTH))
        x += linear(f"{block}.mlp_out", jax.nn.gelu(linear(f"{block}.mlp_in", norm(f"{block}.mlp_norm", x)), False))
    logits = linear("tokens", norm("norm", x))
    return optax.softmax_cross_entropy_with_integer_labels(logits, windows[:, 1:].ravel()).mean()


def take_step(state: tuple[Weights, optax.OptState], windows: jax.Array) -> tuple[Weights, optax.OptState]:
    weights, moments = state
    updates, moments = optimizer.update(jax.grad(loss)(weights, windows), moments, weights)
    return optax.apply_updates(weights, updates), moments


step = jax.jit(take_step)
train, held_out, symbols = read_symbols(Path(sys.argv[1]))
first = {name: jnp.asarray(weight.numpy()) for name, weight in Gpt(symbols).state_dict().items()}
state, random = (first, optimizer.init(first)), np.random.default_rng(0)
windows = np.lib.stride_tricks.sliding_window_view(train.astype(np.int32), CONTEXT + 1)
jax.block_until_ready(step(state, windows[:BATCH]))
start = time.perf_counter()
for _ in range(steps):
    state = step(state, windows[random.integers(len(windows), size=BATCH)])
jax.block_until_ready(state)
seconds = time.perf_counter() - start
scored = np.lib.stride_tricks.sliding_window_view(held_out, CONTEXT + 1)[::CONTEXT]
print(json.dumps({
    "tokens_per_s": round(steps * BATCH * CONTEXT / seconds),
    "seconds": round(seconds, 1), "loss": round(float(jax.jit(loss)(state[0], scored)), 4),
}))  # fmt: skip
