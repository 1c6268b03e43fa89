"""Takes some steps of Adam with one hidden layer, for its peak memory. Usage: torch_memory.py WIDTH"""

import sys

import torch
from torch import nn

width = int(sys.argv[1])
model = nn.Sequential(nn.Linear(784, width), nn.ReLU(), nn.Linear(width, 10))
optimizer = torch.optim.Adam(model.parameters(), fused=True)
for _ in range(20):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(torch.rand(16, 784)), torch.randint(10, (16,))).backward()
    optimizer.step()
