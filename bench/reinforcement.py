"""The ppo and walker workloads. Every side's time leaves out its start-up and its validations."""

from pathlib import Path

from harness import PEERS, PROGRAMS, ROOT, Figure, Runner, Setup, in_turn, output_of, print_row, report_of

SECONDS = Figure("seconds", "s", ".3f")
MOVES = Figure("moves", "moves", ",.0f")
WALKER_STEPS, ROLLOUT = 150, 2048


def troupe(task: str, trainers: int) -> Runner:
    return lambda seed: report_of(PROGRAMS / "bench_ppo", task, str(seed), str(trainers))


def stable_baselines(setup: Setup, task: str, *options: str) -> Runner:
    return lambda seed: report_of(setup.python, PEERS / "sb3_ppo.py", task, str(seed), *options)


def rltools(setup: Setup, passes: int) -> Runner:
    """Built for this processor, with MKL, which is its fastest way. It uses one thread."""
    script = "import sys, sysconfig; print(sys.prefix, sysconfig.get_path('purelib'), sep='\\n')"
    prefix, packages = map(Path, output_of(setup.python, "-c", script).splitlines())
    program = setup.scratch / f"rltools_ppo_{passes}"
    options = [
        "-std=c++17",
        "-Ofast",
        "-march=native",
        "-DNDEBUG",
        "-DRL_TOOLS_BACKEND_ENABLE_MKL",
        f"-DPASSES={passes}",
    ]
    headers = [f"-isystem{packages}/rltools/external/rl_tools/include", f"-isystem{prefix}/include"]
    parts = [next(prefix.glob(f"lib/libmkl_{part}.so*")) for part in ["intel_lp64", "sequential", "core"]]
    libraries = ["-Wl,--no-as-needed", f"-Wl,-rpath,{prefix}/lib", *map(str, parts)]
    output_of("g++", *options, *headers, PEERS / "rltools_ppo.cpp", "-o", program, *libraries)
    return lambda seed: report_of(program, str(seed))


def compare_ppo(setup: Setup) -> None:
    for task in ["pendulum", "cart_pole"]:
        peers = {"Stable-Baselines3": stable_baselines(setup, task)}
        if task == "pendulum":
            peers |= {f"RLtools, {passes} passes": rltools(setup, passes) for passes in [2, 10]}
        reports = in_turn(setup.rounds, {"Troupe": troupe(task, 2), "one thread": troupe(task, 1), **peers})
        print_row(
            f"ppo, {task}", "Stable-Baselines3", (reports["Troupe"], reports["Stable-Baselines3"]), MOVES, target=1
        )
        for peer in peers:
            target = 20 if peer == "Stable-Baselines3" else 1
            print_row(f"ppo, {task}", peer, (reports["Troupe"], reports[peer]), SECONDS, "return", target)
            print_row(f"ppo, {task}, one thread", peer, (reports["one thread"], reports[peer]), SECONDS, "return")


def compare_walker(setup: Setup) -> str | None:
    walker = PROGRAMS / "example_walker"
    if not walker.exists():
        return "MuJoCo is not installed"
    moves = f"--moves={WALKER_STEPS * ROLLOUT}"
    peers = {
        "Stable-Baselines3": stable_baselines(setup, "walker", moves, "--untuned"),
        "Stable-Baselines3, tuned": stable_baselines(setup, "walker", moves),
    }
    ours = {"Troupe": lambda seed: report_of(walker, ROOT / "examples/walker.xml", str(WALKER_STEPS), str(seed))}
    reports = in_turn(setup.rounds, ours | peers)
    for peer in peers:
        print_row(
            "walker", peer, (reports["Troupe"], reports[peer]), Figure("return", "return", ",.0f", True), target=1
        )
    return None
