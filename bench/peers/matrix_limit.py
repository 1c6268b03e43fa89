"""Prints the operations a second of the fastest large float32 product on two threads."""

import time

import torch

SIDE = 2048
torch.set_num_threads(2)
left, right, result = torch.randn(3, SIDE, SIDE)
seconds = []
for _ in range(20):
    began = time.perf_counter()
    torch.mm(left, right, out=result)
    seconds.append(time.perf_counter() - began)
print(2 * SIDE**3 / min(seconds))
