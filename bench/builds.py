"""Compares this checkout's command with another build of it, in turn: python3 bench/builds.py OTHER_COMMAND..."""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import JOBS, RATE, TROUPE, Report, in_turn, output_of, print_heading, print_row

ROUNDS = 3
RESNET = ['--set=model={preset="resnet18", classes=10, loss="cross_entropy"}', "--set=batch=64", "--set=steps=16"]
WORKLOADS = {
    "mlp": [str(JOBS / "mlp.toml")],
    "cnn": [str(JOBS / "cnn.toml"), "--set=steps=250"],
    "resnet18": [str(JOBS / "cnn.toml"), *RESNET],
}


def runner(command: list[str], job: list[str]) -> Callable[[int], Report]:
    def run(seed: int) -> Report:
        with tempfile.TemporaryDirectory() as out:
            output_of(*command, "train", *job, f"--set=seed={seed}", "--out", out)
            events = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
            steps = [event for event in events if event["event"] == "step"]
        seconds = sum(step["compute_seconds"] + step["exchange_seconds"] + step["wait_seconds"] for step in steps)
        return {"samples_per_s": sum(step["samples"] for step in steps) / seconds}

    return run


if __name__ == "__main__":
    print_heading()
    for name, job in WORKLOADS.items():
        reports = in_turn(ROUNDS, {"this": runner([str(TROUPE)], job), "other": runner(sys.argv[1:], job)})
        print_row(name, "the other build", (reports["this"], reports["other"]), RATE)
