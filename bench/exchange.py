"""The exchange workload: summing a vector between two processes, over TCP and over MPI."""

from functools import partial

from harness import PEERS, PROGRAMS, TROUPE, WITH_ONLY_LOOPBACK, Figure, Report, Setup, in_turn, print_row, report_of

# For each size: its bytes, the sums in a round, and the target.
SIZES = {"4 KiB": (4 << 10, 500, 1.5), "2 MiB": (2 << 20, 100, 1.5), "64 MiB": (64 << 20, 12, 1)}


def steps_among(processes: int, size: int, steps: int) -> Report:
    program = [str(PROGRAMS / "bench_exchange"), str(size), str(steps)]
    return report_of(TROUPE, "launch", f"--processes={processes}", "--", *program)


def under_mpirun(transport: str, program: str, arguments: list[str], _seed: int) -> Report:
    loopback = [word for name in ["oob_tcp_if_include", "btl_tcp_if_include"] for word in ["--mca", name, "lo"]]
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", "--mca", "btl", f"self,{transport}"]
    return report_of(*WITH_ONLY_LOOPBACK, *mpirun, "--mca", "pml", "ob1", *loopback, PROGRAMS / program, *arguments)


def compare_with_mpi(setup: Setup) -> None:
    arguments = [str(2 << 20), "500"]
    for name, transport in {"TCP": "tcp", "shared memory": "vader"}.items():
        ours = partial(under_mpirun, transport, "bench_exchange", [*arguments, "mpi"])
        theirs = partial(under_mpirun, transport, "bench_mpi_allreduce", arguments)
        reports = in_turn(setup.rounds, {"Troupe": ours, "MPI": theirs})
        sides, target = (reports["Troupe"], reports["MPI"]), 0.8 if transport == "tcp" else None
        print_row(f"exchange mpi, 2 MiB, {name}", "Open MPI", sides, Figure("exchange_ms", "ms", ".3g"), target=target)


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
