"""The click model in one PyTorch process, with a preallocated table: no server and no hashing stand in its way.

With a folder as its argument, it writes its data there in the MultiSlot format instead.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

SLOTS, IDS, WIDTH, BATCH, STEPS, HELD_OUT = 26, 1_000_000, 8, 512, 1000, 40

rng = np.random.default_rng(0)
# Log-uniform ranks: a few ids are hot and most are rare, as in click logs.
ranks = (IDS ** rng.random((STEPS + HELD_OUT, BATCH, SLOTS))).astype(np.int64) - 1
ids = torch.from_numpy(ranks + np.arange(SLOTS) * IDS)
# Each id has a hidden effect on the odds of a click, so there is something to learn.
logits = rng.normal(0, 0.4, SLOTS * IDS)[ids.numpy()].sum(2, keepdims=True) - 1
clicks = torch.from_numpy((rng.logistic(size=logits.shape) < logits).astype(np.float32))

if sys.argv[1:]:
    rows = torch.cat([clicks.long(), ids], 2)
    for name, part in [("train.txt", rows[:STEPS]), ("validation.txt", rows[STEPS:])]:
        np.savetxt(Path(sys.argv[1], name), part.flatten(0, 1).numpy(), "1 %d")
    sys.exit()

torch.set_num_threads(2)
torch.sparse.check_sparse_tensor_invariants.disable()
table = nn.Embedding(SLOTS * IDS, WIDTH, sparse=True)
nn.init.uniform_(table.weight, -0.01, 0.01)
tower = nn.Sequential(nn.Flatten(), nn.Linear(SLOTS * WIDTH, 128), nn.ReLU(), nn.Linear(128, 1))
optimizers = [torch.optim.Adagrad(table.parameters(), lr=0.05), torch.optim.Adam(tower.parameters(), fused=True)]
start = time.perf_counter()
for batch, click in zip(ids[:STEPS], clicks[:STEPS], strict=True):
    for optimizer in optimizers:
        optimizer.zero_grad()
    nn.functional.binary_cross_entropy_with_logits(tower(table(batch)), click).backward()
    for optimizer in optimizers:
        optimizer.step()
seconds = time.perf_counter() - start
with torch.no_grad():
    auc = roc_auc_score(clicks[STEPS:].flatten(), tower(table(ids[STEPS:].flatten(0, 1))))
print(json.dumps({"seconds": seconds, "auc": auc}))
