"""The exchange workload: summing a vector between two processes over TCP."""

from functools import partial

from harness import PEERS, PROGRAMS, TROUPE, Figure, Report, Setup, in_turn, print_row, report_of

# For each size: its bytes, the sums in a round, and the target.
SIZES = {"4 KiB": (4 << 10, 500, 1.5), "2 MiB": (2 << 20, 100, 1.5), "64 MiB": (64 << 20, 12, 1)}


def steps_among(processes: int, size: int, steps: int) -> Report:
    program = [str(PROGRAMS / "bench_exchange"), str(size), str(steps)]
    return report_of(TROUPE, "launch", f"--processes={processes}", "--", *program)


def compare(setup: Setup) -> None:
    def troupe(size: int, repeats: int, _seed: int) -> Report:
        return steps_among(2, size, repeats)

    def gloo(size: int, repeats: int, _seed: int) -> Report:
        return report_of(setup.python, PEERS / "torch_allreduce.py", str(size), str(repeats))

    for name, (size, repeats, target) in SIZES.items():
        runners = {"Troupe": partial(troupe, size, repeats), "Gloo": partial(gloo, size, repeats)}
        reports = in_turn(setup.rounds, dict(runners))
        sides = (reports["Troupe"], reports["Gloo"])
        print_row(f"exchange, {name}", "Gloo", sides, Figure("exchange_ms", "ms", ".3g"), target=target)
