"""Kills a worker of a three-node run again and again, and times how long training takes to go on.

python3 bench/recovery.py [--kills 20]
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TROUPE = f"{ROOT}/build/bin/troupe"


def node_counts(log: Path) -> Iterator[int]:
    """How many nodes took each step, as the log grows."""
    while not log.exists():
        time.sleep(0.01)
    with log.open() as file:
        line = ""
        while True:
            line += file.readline()
            if not line.endswith("\n"):
                time.sleep(0.002)
                continue
            event, line = json.loads(line), ""
            if event["event"] == "step":
                yield event["nodes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as out:
        job = [f"{ROOT}/examples/jobs/mlp.toml", "--set=topology.portions=4", "--set=epochs=1000"]
        placement = ["--listen=127.0.0.1:0", "--nodes=3", "--trainers=1", "--set=listeners.progress=false"]
        coordinator = subprocess.Popen([TROUPE, "train", *job, "--out", out, *placement], stderr=subprocess.PIPE)
        assert coordinator.stderr is not None
        address = re.findall(r"127\.0\.0\.1:\d+", coordinator.stderr.readline().decode())[0]
        join = [TROUPE, "join", address, "--trainers=1", "--quiet"]
        workers = [subprocess.Popen(join)]
        counts = node_counts(Path(out, "metrics.jsonl"))
        gaps = []
        for _ in range(kills):
            workers.append(subprocess.Popen(join))
            next(count for count in counts if count == 3)
            killed_at = time.monotonic()
            workers[-2].kill()
            next(count for count in counts if count == 2)
            gaps.append(1000 * (time.monotonic() - killed_at))
        coordinator.terminate()
        for process in [coordinator, *workers]:
            process.wait()
        repeated = json.loads(Path(out, "result.json").read_text())["repeated_steps"]
    print(f"From a kill to the next step in the log: median {statistics.median(gaps):.0f} ms, most {max(gaps):.0f} ms")
    print(f"{repeated} steps were repeated for {kills} kills")


if __name__ == "__main__":
    main()
