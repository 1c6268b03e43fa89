"""Workload `gpt`: the character model of examples/jobs/gpt.toml, in PyTorch.

python torch_gpt.py TEXT [--compile] [--bf16] [--steps 2000]

Prints one JSON line. Compilation is left out of the time.
"""

import argparse
import json
import math
import resource
import time
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

LAYERS, HEADS, WIDTH, CONTEXT, BATCH = 4, 4, 128, 64, 12
WARM_UP_STEPS = 100


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH, bias=False), nn.LayerNorm(WIDTH, bias=False)
        self.qkv, self.attention_out = nn.Linear(WIDTH, 3 * WIDTH, False), nn.Linear(WIDTH, WIDTH, False)
        self.mlp_in, self.mlp_out = nn.Linear(WIDTH, 4 * WIDTH, False), nn.Linear(4 * WIDTH, WIDTH, False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attention_out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp_out(nn.functional.gelu(self.mlp_in(self.mlp_norm(x))))


class Gpt(nn.Module):  # type: ignore[misc]
    def __init__(self, symbols: int) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(symbols, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm = nn.LayerNorm(WIDTH, bias=False)
        for name, weight in self.named_parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02 / math.sqrt(2 * LAYERS) if "_out" in name else 0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.norm(self.blocks(self.tokens(tokens) + self.places.weight)) @ self.tokens.weight.T


def read_symbols(text: Path) -> tuple[NDArray[np.int64], NDArray[np.int64], int]:
    alphabet, symbols = np.unique(np.frombuffer(text.read_bytes(), np.uint8), return_inverse=True)
    cut = int(0.9 * len(symbols))
    return symbols[:cut], symbols[cut:], len(alphabet)


def rate(step: int, steps: int) -> float:
    if step < WARM_UP_STEPS:
        return 1e-3 * (step + 1) / WARM_UP_STEPS
    return 1e-4 + 4.5e-4 * (1 + math.cos(math.pi * (step - WARM_UP_STEPS) / (steps - WARM_UP_STEPS)))


def main(args: argparse.Namespace) -> None:
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(args.seed)
    train, held_out, symbols = read_symbols(args.text)
    model = Gpt(symbols)

    def loss_of(windows: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=args.bf16):
            return nn.functional.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())

    training_loss = torch.compile(loss_of) if args.compile else loss_of
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == dim], "weight_decay": decay}
        for dim, decay in ((2, 0.1), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    windows = torch.from_numpy(train).unfold(0, CONTEXT + 1, 1)
    training_loss(windows[torch.arange(BATCH)]).backward()
    start = time.perf_counter()
    for step in range(args.steps):
        for group in optimizer.param_groups:
            group["lr"] = rate(step, args.steps)
        optimizer.zero_grad()
        training_loss(windows[torch.randint(len(windows), (BATCH,))]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
    seconds = time.perf_counter() - start
    with torch.no_grad():
        parts = torch.from_numpy(held_out).unfold(0, CONTEXT + 1, CONTEXT).split(128)
        loss = sum(loss_of(part).item() * len(part) for part in parts) / sum(map(len, parts))
    print(json.dumps({
        "tokens_per_s": round(args.steps * BATCH * CONTEXT / seconds), "seconds": round(seconds, 1),
        "loss": round(loss, 4), "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }))  # fmt: skip


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--bf16", action="store_true")
    main(parser.parse_args())
