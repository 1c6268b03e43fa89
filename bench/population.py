"""The pbt and halving workloads. Troupe's time is the whole command's, and the peers' leave out their start-up."""

from harness import (
    JOBS,
    PEERS,
    SECONDS,
    WITH_ONLY_LOOPBACK,
    Report,
    Runner,
    Setup,
    in_turn,
    print_row,
    report_of,
    train,
)


def troupe(setup: Setup, job: str) -> Runner:
    def run(seed: int) -> Report:
        report = train(JOBS / job, setup.scratch / str(seed), "--trainers=2", f"--set=seed={seed}")
        return report | {"seconds": report["whole_seconds"]}

    return run


def compare_pbt(setup: Setup) -> None:
    ray = [*WITH_ONLY_LOOPBACK, setup.python, str(PEERS / "ray_pbt.py")]
    reports = in_turn(setup.rounds, {"Troupe": troupe(setup, "pbt.toml"), "Ray": lambda _: report_of(*ray)})
    print_row("pbt", "Ray Tune", (reports["Troupe"], reports["Ray"]), SECONDS, "accuracy", 6)


def compare_halving(setup: Setup) -> None:
    def optuna(seed: int) -> Report:
        return report_of(setup.python, PEERS / "optuna_halving.py", str(seed))

    reports = in_turn(setup.rounds, {"Troupe": troupe(setup, "halving.toml"), "Optuna": optuna})
    print_row("halving", "Optuna", (reports["Troupe"], reports["Optuna"]), SECONDS, "accuracy", 3)
