"""Kills a worker or the leader of a three-node run again and again, and times how long training takes to go on.

python3 bench/recovery.py [--kills 20]
"""

import argparse
import json
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import JOBS, TROUPE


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


class Node:
    def __init__(self, out: Path, *command: str | Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.log = out / "metrics.jsonl"
        options = ["--out", str(out), "--listen", self.address, "--trainers=1", "--quiet"]
        self.process = subprocess.Popen([TROUPE, *command, *options], stderr=subprocess.DEVNULL)


def milliseconds_after_kills(kills: int, of_the_leader: bool, folder: Path) -> list[float]:
    changes = ["--set=topology.portions=4", "--set=epochs=1000", "--set=listeners.progress=false"]
    leader = Node(folder / "first", "train", JOBS / "mlp.toml", *changes, "--nodes=3")
    workers = [Node(folder / "second", "join", leader.address)]
    counts = node_counts(leader.log)
    gaps = []
    for kill in range(kills):
        workers.append(Node(folder / str(kill), "join", leader.address))
        next(count for count in counts if count == 3)
        victim = leader if of_the_leader else workers.pop(0)
        killed_at = time.monotonic()
        victim.process.kill()
        while leader is victim:
            time.sleep(0.002)
            if successor := next((worker for worker in workers if worker.log.exists()), None):
                workers.remove(leader := successor)
                counts = node_counts(leader.log)
        next(count for count in counts if count == 2)
        gaps.append(1000 * (time.monotonic() - killed_at))
        victim.process.wait()
    leader.process.terminate()
    for node in [leader, *workers]:
        node.process.wait()
    return gaps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills = parser.parse_args().kills
    for victim in ["a worker", "the leader"]:
        with tempfile.TemporaryDirectory() as folder:
            gaps = milliseconds_after_kills(kills, victim == "the leader", Path(folder))
        median = statistics.median(gaps)
        print(f"From the kill of {victim} to the next step in the log: median {median:.0f} ms, most {max(gaps):.0f} ms")


if __name__ == "__main__":
    main()
