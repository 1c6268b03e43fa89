"""What the benchmarks share: running Troupe and its peers in turn, and printing how they compare."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "build/bin"
TROUPE = PROGRAMS / "troupe"
PEERS = ROOT / "bench/peers"
JOBS = ROOT / "examples/jobs"
# Ray and Paddle listen on every interface, and Ray looks for cloud services.
WITH_ONLY_LOOPBACK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

Report = dict[str, float]
# From a seed.
Runner = Callable[[int], Report]
# Troupe's reports, and the peer's.
Sides = tuple[list[Report], list[Report]]


@dataclass(frozen=True)
class Setup:
    python: str
    rounds: int
    scratch: Path
    paddle_python: str | None
    blogcatalog: Path | None
    text: Path | None
    banking77: Path | None
    # The operations a second of a large matrix product on two cores.
    peak_flops: float


@dataclass(frozen=True)
class Figure:
    key: str
    unit: str
    style: str
    higher_is_better: bool = False


RATE = Figure("samples_per_s", "samples/s", ",.0f", higher_is_better=True)
SECONDS = Figure("seconds", "s", ".2f")


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def report_of(*command: str | Path) -> Report:
    """The JSON object on the last line of its output."""
    return dict(json.loads(output_of(*command).splitlines()[-1]))


def usage_of(*command: str | Path) -> Report:
    """Its time, and the peak memory of its largest process. That is never below this script's own peak."""
    with tempfile.TemporaryFile("w+") as printed:
        began = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=printed, stderr=printed).pid, 0)
        printed.seek(0)
        if status != 0:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{printed.read()}")
    return {"whole_seconds": time.perf_counter() - began, "peak_mib": usage.ru_maxrss / 1024}


def train(job: Path, out: Path, *options: str) -> Report:
    shutil.rmtree(out, ignore_errors=True)
    usage = usage_of(TROUPE, "train", job, "--out", out, *options)
    result = json.loads((out / "result.json").read_text())
    return {"seconds": result["train_seconds"], **usage, **(result.get("validation") or {})}


def in_turn(rounds: int, runners: dict[str, Runner]) -> dict[str, list[Report]]:
    """Runs each once in every round, with the round's number as the seed."""
    reports: dict[str, list[Report]] = {name: [] for name in runners}
    for seed in range(rounds):
        for name, run in runners.items():
            reports[name].append(run(seed))
    return reports


def beside_fastest(rounds: int, troupe: Runner, peers: dict[str, Runner], figure: Figure) -> tuple[str, Sides]:
    """Runs them in turn, and returns the fastest peer's name. A peer that is far behind is left out of later rounds."""
    ours: list[Report] = []
    theirs: dict[str, list[Report]] = {name: [] for name in peers}
    for seed in range(rounds):
        ours.append(troupe(seed))
        costs = {}
        for name, reports in theirs.items():
            reports.append(peers[name](seed))
            median = statistics.median(report[figure.key] for report in reports)
            costs[name] = 1 / median if figure.higher_is_better else median
        fastest = min(costs, key=lambda name: costs[name])
        theirs = {name: reports for name, reports in theirs.items() if costs[name] < 1.25 * costs[fastest]}
    return fastest, (ours, theirs[fastest])


def share_of_limit(setup: Setup, reports: list[Report], figure: Figure, flops: float) -> float:
    """`flops` is the arithmetic of dense matrix products in what the figure counts or times."""
    median = statistics.median(report[figure.key] for report in reports)
    return flops * (median if figure.higher_is_better else 1 / median) / setup.peak_flops


def with_range(values: list[float], style: str) -> str:
    spread = f" ({min(values):{style}} to {max(values):{style}})" if len(values) > 1 else ""
    return f"{statistics.median(values):{style}}{spread}"


def print_heading() -> None:
    print("| Workload | Peer | Troupe / peer | Ratio | Quality | Of the limit | Target |\n" + 7 * "|---" + "|")


def print_row(
    workload: str,
    peer: str,
    sides: Sides,
    figure: Figure,
    quality: str | None = None,
    target: float | None = None,
    share: float | None = None,
) -> None:
    """A ratio above 1 favours Troupe."""
    ours, theirs = ([report[figure.key] for report in side] for side in sides)
    ratios = [own / other if figure.higher_is_better else other / own for own, other in zip(ours, theirs, strict=True)]
    scores = [statistics.median(report[quality] for report in side) for side in sides] if quality else []
    cells = [
        workload,
        peer,
        " / ".join(f"{statistics.median(side):{figure.style}}" for side in (ours, theirs)) + f" {figure.unit}",
        with_range(ratios, ".2f"),
        f"{quality} {scores[0]:.3f} / {scores[1]:.3f}" if quality else "",
        f"{share:.0%}" if share else "",
        f"{target:g}, {'met' if statistics.median(ratios) >= target else '**missed**'}" if target else "",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def compare(
    setup: Setup,
    workload: str,
    troupe: Runner,
    peers: dict[str, Runner],
    figure: Figure,
    quality: str | None,
    target: float | None,
    flops: float = 0,
) -> None:
    """Prints Troupe's row beside the fastest of the peers."""
    peer, sides = beside_fastest(setup.rounds, troupe, peers, figure)
    print_row(workload, peer, sides, figure, quality, target, share_of_limit(setup, sides[0], figure, flops))


def has_bf16() -> bool:
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
