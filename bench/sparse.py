"""The workloads that train tables on the parameter server."""

from harness import (
    JOBS,
    PEERS,
    ROOT,
    SECONDS,
    TROUPE,
    WITH_ONLY_LOOPBACK,
    Report,
    Runner,
    Setup,
    in_turn,
    output_of,
    print_row,
    report_of,
    train,
)


def compare_ctr(setup: Setup) -> None:
    output_of(setup.python, PEERS / "torch_sparse.py", setup.scratch)
    data = [f"--set=data.{split}={setup.scratch}/{split}.txt" for split in ["train", "validation"]]

    def troupe(seed: int, *placement: str) -> Report:
        options = [*data, "--trainers=2", *placement, f"--set=seed={seed}"]
        return train(ROOT / "bench/ctr.toml", setup.scratch / "run", *options)

    runners: dict[str, Runner] = {
        "near": troupe,
        "far": lambda seed: troupe(seed, "--processes=2", "--servers=1"),
        "PyTorch": lambda _: report_of(setup.python, PEERS / "torch_sparse.py"),
    }
    if paddle := setup.paddle_python:
        runners["Paddle"] = lambda _: report_of(*WITH_ONLY_LOOPBACK, paddle, PEERS / "paddle_ctr.py", setup.scratch)
    reports = in_turn(setup.rounds, runners)
    print_row("ctr", "PyTorch", (reports["near"], reports["PyTorch"]), SECONDS, "auc", 3)
    print_row("ctr, server apart", "PyTorch", (reports["far"], reports["PyTorch"]), SECONDS, "auc")
    if paddle:
        print_row("ctr, server apart", "Paddle Fleet", (reports["far"], reports["Paddle"]), SECONDS, "auc")


def compare_deepwalk(setup: Setup) -> str | None:
    if setup.blogcatalog is None:
        return "it needs --blogcatalog"
    peer = [setup.python, str(PEERS / "gensim_deepwalk.py"), str(setup.blogcatalog)]

    def troupe(seed: int) -> Report:
        out = setup.scratch / str(seed)
        options = [f"--set=data.train={setup.blogcatalog}/edges.csv", "--trainers=2", f"--set=seed={seed}"]
        report = train(JOBS / "deepwalk.toml", out, *options)
        output_of(TROUPE, "export", "--weights", out, "--out", out / "nodes.txt", "--word2vec=embedding")
        return report | report_of(*peer, "--score", out / "nodes.txt")

    reports = in_turn(setup.rounds, {"Troupe": troupe, "gensim": lambda _: report_of(*peer)})
    print_row("deepwalk", "gensim", (reports["Troupe"], reports["gensim"]), SECONDS, "micro_f1", 4)
    return None
