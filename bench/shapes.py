"""The shapes workload: seven ordinary networks on random data."""

import json
import statistics

from harness import PEERS, RATE, TROUPE, Setup, output_of, print_row, share_of_limit


def compare_shapes(setup: Setup) -> None:
    ratios = []
    for row in map(
        json.loads, output_of(setup.python, PEERS / "torch_shapes.py", TROUPE, str(setup.rounds)).splitlines()
    ):
        ours, theirs = ([{RATE.key: pair[side]} for pair in row["speeds"]] for side in (0, 1))
        share = share_of_limit(setup, ours, RATE, row["flops"])
        print_row(row["shape"], "PyTorch", (ours, theirs), RATE, target=1.1, share=share)
        ratios.append(statistics.median(own / other for own, other in row["speeds"]))
    mean = statistics.geometric_mean(ratios)
    verdict = "met" if mean >= 1.6 else "**missed**"
    print(f"| shapes, geometric mean | PyTorch | | {mean:.2f} | | | 1.6, {verdict} |", flush=True)
