"""Trains the cifar10 preset on Fashion-MNIST as a folder of PNG files, and prints how long the trainer waited.

/usr/bin/python3 bench/png_folder.py, which needs numpy and Pillow
"""

import gzip
import json
import tempfile
from pathlib import Path

import numpy as np
from harness import TROUPE, output_of
from PIL import Image

FASHION = Path("/usr/share/datasets/fashion-mnist")
JOB = """
epochs = 3
data = { format = "images", train = "train", validation = "t10k", channels = 1, mean = 0.286, deviation = 0.353 }
model.preset = "cifar10"
topology.portions = 2
"""


def write_split(folder: Path, split: str) -> None:
    images = np.frombuffer(
        gzip.decompress((FASHION / f"{split}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16
    )
    labels = gzip.decompress((FASHION / f"{split}-labels-idx1-ubyte.gz").read_bytes())[8:]
    for number, (image, label) in enumerate(zip(images.reshape(-1, 28, 28), labels, strict=True)):
        (folder / split / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / split / str(label) / f"{number}.png")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for split in ["train", "t10k"]:
            write_split(folder, split)
        (folder / "job.toml").write_text(JOB)
        output_of(TROUPE, "train", folder / "job.toml", "--out", folder / "out", "--trainers=1", "--feeders=1")
        result = json.loads((folder / "out/result.json").read_text())
        events = map(json.loads, (folder / "out/metrics.jsonl").read_text().splitlines())
        waited = sum(event.get("wait_seconds", 0) for event in events)
    print(f"accuracy {result['validation']['accuracy']}, {result['samples'] / result['train_seconds']:.0f} samples/s")
    print(f"{waited / result['train_seconds']:.1%} of {result['train_seconds']:.0f} s went to waiting")


if __name__ == "__main__":
    main()
