"""Runs Troupe and PyTorch in turn on the same workloads, and prints the ratios. See docs/performance.md.

python3 bench/run.py --python ~/peers/bin/python [--rounds 5] [mlp] [mlp-tcp] [cnn]
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Workload:
    model: str
    placement: list[str]
    # The ways to run the peer, as (processes, threads). In each round, the fastest counts.
    peer_forms: list[tuple[int, int]]


WORKLOADS = {
    "mlp": Workload("mlp", ["--trainers=2"], [(1, 2)]),
    "mlp-tcp": Workload("mlp", ["--processes=2", "--trainers=1"], [(2, 1)]),
    "cnn": Workload("cnn", ["--trainers=2"], [(1, 2), (2, 1)]),
}


@dataclass(frozen=True)
class Measurement:
    samples_per_s: float
    accuracy: float
    peak_mib: float


def fastest_epoch(log: Path) -> float:
    """Samples per second, measured as the peer measures its own."""
    samples: dict[int, float] = defaultdict(float)
    seconds: dict[int, float] = defaultdict(float)
    for event in map(json.loads, log.read_text().splitlines()):
        if event["event"] == "step":
            samples[event["epoch"]] += event["samples"]
            seconds[event["epoch"]] += event["compute_seconds"] + event["exchange_seconds"] + event["wait_seconds"]
    return max(samples[epoch] / seconds[epoch] for epoch in samples)


def run_troupe(workload: Workload, seed: int) -> Measurement:
    with tempfile.TemporaryDirectory() as out:
        job = ROOT / "examples" / "jobs" / f"{workload.model}.toml"
        command = [f"{ROOT}/build/bin/troupe", "train", str(job), "--out", out, f"--set=seed={seed}"]
        process = subprocess.Popen([*command, *workload.placement], stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise SystemExit(f"{' '.join(command)} failed")
        accuracy = json.loads(Path(out, "result.json").read_text())["validation"]["accuracy"]
        return Measurement(fastest_epoch(Path(out, "metrics.jsonl")), accuracy, usage.ru_maxrss / 1024)


def run_peer(python: str, workload: Workload, seed: int) -> Measurement:
    measurements = []
    for processes, threads in workload.peer_forms:
        options = [workload.model, f"--workers={processes}", f"--threads={threads}", f"--seed={seed}"]
        printed = subprocess.check_output([python, f"{ROOT}/bench/peers/torch_dense.py", *options], text=True)
        report = json.loads(printed.splitlines()[-1])
        measurements.append(Measurement(report["samples_per_s"], report["test_accuracy"], report["rank0_peak_mib"]))
    return max(measurements, key=lambda measurement: measurement.samples_per_s)


def with_range(values: list[float], style: str) -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def table_row(name: str, rounds: list[tuple[Measurement, Measurement]]) -> str:
    sides = list(zip(*rounds, strict=True))
    cells = [
        name,
        " / ".join(f"{statistics.median(each.samples_per_s for each in side):,.0f}" for side in sides),
        with_range([ours.samples_per_s / theirs.samples_per_s for ours, theirs in rounds], ".2f"),
        " / ".join(with_range([each.accuracy for each in side], ".3f") for side in sides),
        " / ".join(f"{statistics.median(each.peak_mib for each in side):,.0f}" for side in sides),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--python", required=True, help="an interpreter that has torch and numpy")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")

    print("| Troupe / PyTorch | Samples/s | Ratio | Accuracy | Peak MiB |\n|---|---|---|---|---|")
    for name in arguments.workloads:
        workload = WORKLOADS[name]
        seeds = range(arguments.rounds)
        rounds = [(run_troupe(workload, seed), run_peer(arguments.python, workload, seed)) for seed in seeds]
        print(table_row(name, rounds), flush=True)


if __name__ == "__main__":
    main()
