"""Workload `onnx` in PyTorch: fine-tunes all-MiniLM-L6-v2 with a linear head on Banking77. Prints one JSON line.

python torch_minilm.py prepare FOLDER BANKING77   writes the tokens, and the model's published ONNX file
python torch_minilm.py FOLDER SEED [STEPS]
"""

import csv
import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LONGEST, BATCH = 32, 32


def prepare(folder: Path, banking77: Path) -> None:
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx")
    for split in ["train", "test"]:
        with (banking77 / f"{split}.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
        options = {"max_length": LONGEST, "padding": "max_length", "truncation": True, "return_token_type_ids": True}
        (folder / split).mkdir()
        for name, values in AutoTokenizer.from_pretrained(MODEL)([row["text"] for row in rows], **options).items():
            np.save(folder / split / f"{name}.npy", values)
        np.save(folder / f"{split}.npy", np.unique([row["category"] for row in rows], return_inverse=True)[1])


def train(folder: Path, seed: int, steps: int | None) -> None:
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    # The published ONNX file has no dropout and no pooler either.
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model, head = AutoModel.from_pretrained(MODEL, add_pooling_layer=False, **no_dropout), torch.nn.Linear(384, 77)

    def load(split: str) -> list[torch.Tensor]:
        names = [f"{split}/input_ids", f"{split}/attention_mask", split]
        return [torch.from_numpy(np.load(folder / f"{name}.npy")) for name in names]

    def scores_of(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        mask = mask[:, : mask.sum(1).max()]
        states = model(ids[:, : mask.shape[1]], mask).last_hidden_state
        return head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))

    groups = [{"params": model.parameters()}, {"params": head.parameters(), "lr": 1e-2}]
    optimizer = torch.optim.AdamW(groups, lr=1e-4, weight_decay=0.01, fused=True)
    ids, mask, labels = load("train")
    batches = torch.randperm(len(labels)).split(BATCH)[:steps]
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    began = time.perf_counter()
    for rows in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores_of(ids[rows], mask[rows]), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    report = {"seconds": time.perf_counter() - began}
    if steps is None:
        with torch.no_grad():
            parts = zip(*(each.split(128) for each in load("test")), strict=True)
            right = torch.cat([scores_of(ids, mask).argmax(1) == labels for ids, mask, labels in parts])
        report["accuracy"] = right.float().mean().item()
    print(json.dumps(report))


if __name__ == "__main__":
    if sys.argv[1] == "prepare":
        prepare(Path(sys.argv[2]), Path(sys.argv[3]))
    else:
        train(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else None)
