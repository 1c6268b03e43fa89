#!/usr/bin/env python3
"""Workloads `mlp` and `cnn` in PyTorch DDP over Gloo.

    python torch_dense.py mlp --workers 2 --epochs 3

Written to be fast: the data lives in one tensor, the optimizer is fused, and
convolutions run channels-last. Prints one JSON line.
"""

import argparse
import gzip
import json
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

GLOBAL_BATCH = 128


def read_split(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    def read(name: str, header: int) -> torch.Tensor:
        raw = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.from_numpy(np.frombuffer(raw, np.uint8, offset=header).copy())

    images = read("images-idx3", 16).view(-1, 1, 28, 28).float() / 255
    return images, read("labels-idx1", 8).long()


def build(name: str) -> nn.Module:
    if name == "mlp":
        return nn.Sequential(
            nn.Flatten(), nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10)
        )
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10),
    ).to(memory_format=torch.channels_last)  # fmt: skip


def work(rank: int, args: argparse.Namespace, store: str) -> None:
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(args.seed)
    x, y = read_split(args.data, "train")
    net = model = build(args.model)
    if args.workers > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=args.workers)
        net = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    def loss_of(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(net(inputs), labels)

    step_loss = torch.compile(loss_of, dynamic=False) if args.compile else loss_of
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-3, fused=True)
    seconds = []
    for _ in range(args.epochs):
        start = time.perf_counter()
        for batch in torch.randperm(len(x)).split(GLOBAL_BATCH):
            mine = batch[rank :: args.workers]
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, enabled=args.bf16):
                loss = step_loss(x[mine], y[mine])
            loss.backward()
            optimizer.step()
        seconds.append(time.perf_counter() - start)
    if rank == 0:
        test_x, test_y = read_split(args.data, "t10k")
        with torch.no_grad():
            guesses = torch.cat([model(part).argmax(1) for part in test_x.split(500)])
        print(json.dumps({
            "peer": f"torch {torch.__version__}", "workload": args.model, "workers": args.workers,
            "threads": args.threads, "bf16": args.bf16, "epochs": args.epochs,
            "samples_per_s": round(len(x) / min(seconds)),
            "accuracy": round((guesses == test_y).float().mean().item(), 4),
            "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        }))  # fmt: skip
    if args.workers > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["mlp", "cnn"])
    parser.add_argument("--workers", type=int, default=2, help="processes")
    parser.add_argument("--threads", type=int, default=1, help="threads in each process")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(work, (arguments, f"{scratch}/store"), nprocs=arguments.workers)
