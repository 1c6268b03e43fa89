"""Times each way of averaging to an accuracy on the mlp, between two network namespaces. See docs/topologies.md.

sudo python3 bench/slow_link.py [--rate 100mbit] [--rounds 3] [METHOD]...
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ROOT, with_range

TARGET = 0.85
METHODS = {
    "sync": "{portions=2}",
    "sync, bf16": '{portions=2,compression="bf16"}',
    "local SGD, period 10": '{type="local_sgd",period=10}',
    "local SGD, period 100": '{type="local_sgd",period=100}',
    "gossip": '{type="gossip"}',
    "threshold sharing": '{type="threshold"}',
    "parameter server, async": '{type="parameter_server"}',
}


def make_link(rate: str) -> None:
    """This namespace is 10.77.0.1, and the one named "far" is 10.77.0.2."""
    commands = [
        "mount -t tmpfs none /run",
        "ip netns add far",
        "ip link add near up type veth peer far netns far",
        "ip address add 10.77.0.1/24 dev near",
        "ip -n far address add 10.77.0.2/24 dev far",
        "ip -n far link set far up",
    ]
    if rate != "none":
        limit = f"root tbf rate {rate} burst 32kb latency 100ms"
        commands += [f"tc qdisc add dev near {limit}", f"tc -n far qdisc add dev far {limit}"]
    for command in commands:
        subprocess.run(command.split(), check=True)


def time_to_target(topology: str, seed: int) -> dict[str, float]:
    changes = [
        f"seed={seed}",
        "epochs=12",
        f"topology={topology}",
        "validation.every_steps=200",
        f'listeners={{checkpoint=false,early_stopping={{metric="accuracy",target={TARGET},patience=100}}}}',
    ]
    troupe, common = f"{ROOT}/build/bin/troupe", ["--trainers=1", "--insecure"]
    with tempfile.TemporaryDirectory() as out:
        train = [
            troupe,
            "train",
            f"{ROOT}/examples/jobs/mlp.toml",
            "--out",
            out,
            "--listen=10.77.0.1:7700",
            "--nodes=2",
        ]
        join = ["ip", "netns", "exec", "far", troupe, "join", "10.77.0.1:7700"]
        with subprocess.Popen([*join, *common], stderr=subprocess.DEVNULL):
            subprocess.run([*train, *common, *(f"--set={each}" for each in changes)], check=True, capture_output=True)
        result = json.loads(Path(out, "result.json").read_text())
    if result["validation"]["accuracy"] < TARGET:
        raise SystemExit(f"{topology} did not reach {TARGET}")
    return {key: result[key] for key in ["train_seconds", "steps", "bytes_sent"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(METHODS), help="; ".join(METHODS))
    parser.add_argument("--rate", default="100mbit", help='as tc takes it, or "none"')
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if os.getpid() != 1:
        isolation = ["--net", "--mount", "--pid", "--fork", "--kill-child"]
        os.execvp("unshare", ["unshare", *isolation, sys.executable, *sys.argv])
    make_link(arguments.rate)

    print(f"| Method | Seconds to {TARGET} | Steps | MB sent |\n|---|---|---|---|")
    for name in arguments.methods:
        runs = [time_to_target(METHODS[name], seed) for seed in range(arguments.rounds)]
        seconds = with_range([run["train_seconds"] for run in runs], ".1f")
        steps, sent = (statistics.median(run[key] for run in runs) for key in ["steps", "bytes_sent"])
        print(f"| {name} | {seconds} | {steps:,.0f} | {sent / 1e6:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
