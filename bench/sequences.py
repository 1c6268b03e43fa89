"""The workloads of transformers and of ONNX files."""

import shutil
from functools import partial
from pathlib import Path

from harness import (
    JOBS,
    PEERS,
    PROGRAMS,
    ROOT,
    SECONDS,
    Figure,
    Report,
    Setup,
    in_turn,
    output_of,
    print_row,
    report_of,
    train,
)


def train_anew(job: Path, out: Path, *options: str) -> Report:
    shutil.rmtree(out, ignore_errors=True)
    return train(job, out, *options)


def compare_gpt(setup: Setup) -> str | None:
    text, out = setup.text, setup.scratch / "run"
    if text is None:
        return "it needs --text"
    reports = in_turn(
        setup.rounds,
        {
            "Troupe": lambda seed: train_anew(JOBS / "gpt.toml", out, f"--set=data.train={text}", f"--set=seed={seed}"),
            "PyTorch": lambda seed: report_of(setup.python, PEERS / "torch_gpt.py", text, f"--seed={seed}"),
            "JAX": lambda _: report_of(setup.python, PEERS / "jax_gpt.py", text),
        },
    )
    for peer in ["PyTorch", "JAX"]:
        print_row("gpt", peer, (reports["Troupe"], reports[peer]), SECONDS, "loss", 2)
    return None


def compare_fine_tuning(setup: Setup) -> str | None:
    if setup.banking77 is None:
        return "it needs --banking77"
    peer = PEERS / "torch_minilm.py"
    output_of(setup.python, peer, "prepare", setup.scratch, setup.banking77)
    job = Path(shutil.copy(ROOT / "bench/minilm.toml", setup.scratch))
    reports = in_turn(
        setup.rounds,
        {
            "Troupe": lambda seed: train_anew(job, setup.scratch / "run", f"--set=seed={seed}"),
            "PyTorch": lambda seed: report_of(setup.python, peer, setup.scratch, str(seed)),
        },
    )
    print_row("onnx", "PyTorch", (reports["Troupe"], reports["PyTorch"]), SECONDS, "accuracy", 1.3)
    return None


def time_calls(command: list[str | Path], _seed: int) -> Report:
    return report_of(*command)


def compare_serving(setup: Setup) -> None:
    peer = PEERS / "onnxruntime_serving.py"
    output_of(setup.python, peer, "make", setup.scratch)
    for case, calls in [("mlp-1", 20000), ("mlp-256", 1000), ("resnet18-1", 100), ("minilm-1", 200)]:
        given: list[str | Path] = [setup.scratch / f"{case.split('-')[0]}.onnx", setup.scratch / case, str(calls)]
        ours = partial(time_calls, [PROGRAMS / "bench_serve", *given])
        reports = in_turn(setup.rounds, {"Troupe": ours, "peer": partial(time_calls, [setup.python, peer, *given])})
        for key in ["median", "p99"]:
            sides = reports["Troupe"], reports["peer"]
            print_row(f"serving {case}, {key}", "onnxruntime", sides, Figure(key, "µs", ",.1f"), target=1)
