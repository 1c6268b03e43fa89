"""The pbt workload. Troupe's time is the whole command's, and Ray's leaves out its start-up."""

from harness import JOBS, PEERS, SECONDS, WITH_ONLY_LOOPBACK, Report, Setup, in_turn, print_row, report_of, train


def compare(setup: Setup) -> None:
    def troupe(seed: int) -> Report:
        report = train(JOBS / "pbt.toml", setup.scratch / str(seed), "--trainers=2", f"--set=seed={seed}")
        return report | {"seconds": report["whole_seconds"]}

    ray = [*WITH_ONLY_LOOPBACK, setup.python, str(PEERS / "ray_pbt.py")]
    reports = in_turn(setup.rounds, {"Troupe": troupe, "Ray": lambda _: report_of(*ray)})
    print_row("pbt", "Ray Tune", (reports["Troupe"], reports["Ray"]), SECONDS, "accuracy", 6)
