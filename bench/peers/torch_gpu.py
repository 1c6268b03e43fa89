"""The GPU workloads in PyTorch, on one card. Prints one JSON line.

Written to be fast: all data is on the card from the start, the optimizer is fused, nothing reads the loss, and
ResNet-50 runs channels-last under bf16 autocast, with cuDNN choosing its kernels by timing.
"""

import argparse
import gzip
import json
import time
from pathlib import Path

import torch
from torch import nn


class Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            *convolution(channels, width, 1), nn.ReLU(inplace=True),
            *convolution(width, width, 3, stride), nn.ReLU(inplace=True),
            *convolution(width, 4 * width, 1),
        )  # fmt: skip
        changes_shape = stride > 1 or channels != 4 * width
        self.shortcut = nn.Sequential(*(convolution(channels, 4 * width, 1, stride) if changes_shape else []))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.path(x).add_(self.shortcut(x)).relu_()


def convolution(channels: int, out: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(channels, out, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(out)]


def resnet50() -> nn.Module:
    layers = [*convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for level, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            layers.append(Bottleneck(channels, 64 << level, 2 if level > 0 and block == 0 else 1))
            channels = 256 << level
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10)
    )


def read_idx(path: Path) -> torch.Tensor:
    raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    shape = [int.from_bytes(raw[4 + 4 * axis : 8 + 4 * axis], "big") for axis in range(raw[3])]
    return torch.frombuffer(bytearray(raw), dtype=torch.uint8, offset=4 + 4 * len(shape)).view(shape).cuda()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["mlp", "resnet50"])
    parser.add_argument("files", type=Path, nargs="+", help="IDX images and labels to train on, and then to score")
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    is_resnet = arguments.model == "resnet50"
    torch.backends.cudnn.benchmark = True

    x, y, *validation = map(read_idx, arguments.files)
    x, y = x / 255, y.long()
    if is_resnet:
        x = x.contiguous(memory_format=torch.channels_last)
        model = resnet50().cuda().to(memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4, fused=True)
    else:
        model = mlp().cuda()
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)

    def loss_of(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=is_resnet):
            return nn.functional.cross_entropy(model(inputs), labels)

    compute = torch.compile(loss_of, mode=None if is_resnet else "reduce-overhead") if arguments.compile else loss_of
    seconds = []
    for _ in range(3):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for batch in torch.randperm(len(x), device="cuda").split(256 if is_resnet else 128):
            optimizer.zero_grad()
            compute(x[batch], y[batch]).backward()
            optimizer.step()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)

    report = {"samples_per_s": len(x) / min(seconds)}
    if validation:
        with torch.no_grad():
            report["accuracy"] = (model(validation[0] / 255).argmax(1) == validation[1]).float().mean().item()
    print(json.dumps(report))


if __name__ == "__main__":
    main()
