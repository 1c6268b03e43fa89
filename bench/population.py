"""Runs examples/jobs/pbt.toml and Ray Tune in turn, and prints the ratio. See docs/performance.md.

python3 bench/population.py --python ~/peers/bin/python [--rounds 3]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from run import ROOT
from sparse import PEERS, output_of, print_row, train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter that has torch and ray[tune]")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    offline = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

    ours, theirs = [], []
    for seed in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as out:
            began = time.perf_counter()
            report = train(ROOT / "examples/jobs/pbt.toml", Path(out), f"--set=seed={seed}")
            ours.append(report | {"seconds": time.perf_counter() - began})
        theirs.append(json.loads(output_of(*offline, arguments.python, PEERS / "ray_pbt.py").splitlines()[-1]))
    print("| Troupe / peer | Seconds in all | Ratio | Quality |\n|---|---|---|---|")
    print_row("pbt", "accuracy", ours, theirs)


if __name__ == "__main__":
    main()
