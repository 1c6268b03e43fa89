"""Runs Troupe and PyTorch in turn on the first GPU, and prints the ratios. See docs/performance.md.

Run it with an interpreter that has PyTorch: python3 bench/gpu.py [mlp] [resnet50]
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from harness import ROOT, with_range

Report = dict[str, float]
DATA_KEYS = ["train.inputs", "train.labels", "validation.inputs", "validation.labels"]
JOBS = {"mlp": ROOT / "examples/jobs/mlp.toml", "resnet50": ROOT / "bench/resnet50.toml"}
# The ways to run Troupe, by their changes to the job.
FORMS: dict[str, dict[str, list[str]]] = {
    "mlp": {"2 portions": [], "1 portion": ["--set=topology.portions=1"]},
    "resnet50": {"bf16": []},
}


def write_noise(path: Path, shape: list[int]) -> Path:
    with path.open("wb") as file:
        file.write(bytes([0, 0, 8, len(shape)]) + b"".join(size.to_bytes(4, "big") for size in shape))
        for _ in range(shape[0]):
            file.write(random.randbytes(shape[1] * shape[2] * shape[3] if shape[1:] else 1))
    return path


def fastest_epoch(log: Path) -> float:
    """By the clock, between an epoch's first and last logged steps, so that work which ran ahead is not left out."""
    steps = defaultdict(list)
    for event in map(json.loads, log.read_text().splitlines()):
        if event["event"] == "step":
            steps[event["epoch"]].append(event)
    rates = []
    for first, *_, last in steps.values():
        samples = (last["step"] - first["step"] - 1) * first["samples"] + last["samples"]
        rates.append(float(samples / (last["elapsed_seconds"] - first["elapsed_seconds"])))
    return max(rates)


def run_troupe(model: str, files: list[Path], changes: list[str]) -> Report:
    with tempfile.TemporaryDirectory() as out:
        data = [f"--set=data.{key}={file}" for key, file in zip(DATA_KEYS, files, strict=False)]
        command = [f"{ROOT}/build/bin/troupe", "train", str(JOBS[model]), "--out", out, "--device=cuda:0"]
        done = subprocess.run([*command, *data, *changes], capture_output=True, text=True)
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        scores = json.loads(Path(out, "result.json").read_text()).get("validation") or {}
        return {**scores, "samples_per_s": fastest_epoch(Path(out, "metrics.jsonl"))}


def run_peer(model: str, files: list[Path], *options: str) -> Report:
    command = [sys.executable, f"{ROOT}/bench/peers/torch_gpu.py", model, *map(str, files), *options]
    return dict(json.loads(subprocess.check_output(command, text=True).splitlines()[-1]))


def compare(model: str, files: list[Path], rounds: int, compiles: bool) -> None:
    reports = defaultdict(list)
    for seed in range(rounds):
        for form, changes in FORMS[model].items():
            reports[f"Troupe, {form}"].append(run_troupe(model, files, [*changes, f"--set=seed={seed}"]))
        reports["PyTorch, eager"].append(run_peer(model, files))
    if compiles:
        reports["PyTorch, compiled"].append(run_peer(model, files, "--compile"))
    eager = [report["samples_per_s"] for report in reports["PyTorch, eager"]]
    for name, measured in reports.items():
        rates = [report["samples_per_s"] for report in measured]
        ratios = [ours / theirs for ours, theirs in zip(rates, eager, strict=False)]
        accuracies = [report["accuracy"] for report in measured if "accuracy" in report]
        cells = [model, name, f"{statistics.median(rates):,.0f}", with_range(ratios, ".2f")]
        print(f"| {' | '.join(cells)} | {with_range(accuracies, '.3f') if accuracies else ''} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    parser.add_argument("--fashion-mnist", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(JOBS):
        parser.error(f"no such workload: {', '.join(unknown)}")

    print("| Workload | Program | Samples/s | Over eager | Accuracy |\n|---|---|---|---|---|")
    for model in arguments.workloads:
        with tempfile.TemporaryDirectory() as scratch:
            if model == "mlp":
                names = [
                    f"{split}-{part}-ubyte.gz" for split in ["train", "t10k"] for part in ["images-idx3", "labels-idx1"]
                ]
                files = [arguments.fashion_mnist.resolve() / name for name in names]
            else:
                files = [write_noise(Path(scratch, "x"), [3072, 3, 224, 224]), write_noise(Path(scratch, "y"), [3072])]
            compare(model, files, arguments.rounds, not arguments.no_compile)


if __name__ == "__main__":
    main()
