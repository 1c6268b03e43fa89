"""Runs the parameter server and its peers in turn, and prints the ratios. See docs/performance.md.

python3 bench/sparse.py --python ~/peers/bin/python [--rounds 5] [--blogcatalog DIR]
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from run import ROOT, with_range

Report = dict[str, float]
TROUPE = ROOT / "build/bin/troupe"
PEERS = ROOT / "bench/peers"


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return done.stdout


def train(job: Path, out: Path, *options: str) -> Report:
    output_of(TROUPE, "train", job, "--out", out, "--trainers=2", *options)
    result = json.loads((out / "result.json").read_text())
    return {"seconds": result["train_seconds"], **(result.get("validation") or {})}


def print_row(name: str, metric: str, ours: list[Report], theirs: list[Report]) -> None:
    cells = [
        name,
        " / ".join(f"{statistics.median(each['seconds'] for each in side):.2f}" for side in [ours, theirs]),
        with_range([peer["seconds"] / own["seconds"] for own, peer in zip(ours, theirs, strict=True)], ".2f"),
        f"{metric} " + " / ".join(with_range([each[metric] for each in side], ".3f") for side in [ours, theirs]),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def compare_ctr(python: str, rounds: int, scratch: Path) -> None:
    output_of(python, PEERS / "torch_sparse.py", scratch)
    data = [f"--set=data.{split}={scratch}/{split}.txt" for split in ["train", "validation"]]
    forms = {"ctr": ["--shards=2"], "ctr, shards in another process": ["--processes=2", "--servers=1"]}
    ours: dict[str, list[Report]] = {name: [] for name in forms}
    theirs = []
    for seed in range(rounds):
        for name, placement in forms.items():
            ours[name].append(
                train(ROOT / "bench/ctr.toml", scratch / f"{name} {seed}", *data, *placement, f"--set=seed={seed}")
            )
        theirs.append(json.loads(output_of(python, PEERS / "torch_sparse.py")))
    for name, reports in ours.items():
        print_row(name, "auc", reports, theirs)


def compare_deepwalk(python: str, rounds: int, scratch: Path, data: Path) -> None:
    peer: list[str | Path] = [python, PEERS / "gensim_deepwalk.py", data]
    ours, theirs = [], []
    for seed in range(rounds):
        out = scratch / f"deepwalk {seed}"
        report = train(
            ROOT / "examples/jobs/deepwalk.toml", out, f"--set=data.train={data}/edges.csv", f"--set=seed={seed}"
        )
        output_of(TROUPE, "export", "--weights", out, "--out", out / "nodes.txt", "--word2vec=embedding")
        ours.append(report | json.loads(output_of(*peer, "--score", out / "nodes.txt")))
        theirs.append(json.loads(output_of(*peer)))
    print_row("deepwalk", "micro_f1", ours, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter that has torch, scikit-learn and gensim")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--blogcatalog", type=Path, help="its folder; without it, deepwalk is left out")
    arguments = parser.parse_args()

    print("| Troupe / peer | Seconds of training | Ratio | Quality |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        compare_ctr(arguments.python, arguments.rounds, Path(scratch))
        if arguments.blogcatalog:
            compare_deepwalk(arguments.python, arguments.rounds, Path(scratch), arguments.blogcatalog)


if __name__ == "__main__":
    main()
