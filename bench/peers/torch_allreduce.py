"""Gloo's float32 all-reduce between two processes on loopback. Usage: torch_allreduce.py BYTES REPEATS"""

import json
import os
import statistics
import sys
import tempfile
import time

import torch
import torch.distributed as dist


def work(rank: int, store: str, size: int, repeats: int) -> None:
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    values = torch.randn(size // 4)
    seconds = []
    for _ in range(repeats):
        dist.barrier()
        start = time.perf_counter()
        dist.all_reduce(values)
        seconds.append(time.perf_counter() - start)
        values /= 2
    if rank == 0:
        print(json.dumps({"exchange_ms": statistics.median(seconds) * 1e3}))
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(work, (f"{scratch}/store", *map(int, sys.argv[1:])), nprocs=2)
