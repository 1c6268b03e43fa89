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
    Runner,
    Setup,
    compare,
    has_bf16,
    in_turn,
    output_of,
    print_row,
    report_of,
    share_of_limit,
    train,
)


def gpt_flops() -> float:
    """Of the example job's 2,000 steps, with half of each attention masked."""
    width, context, layers, symbols = 128, 64, 4, 65
    return 2000 * 12 * context * 6 * (layers * (12 * width * width + context * width) + symbols * width)


def compare_gpt(setup: Setup, precision: str = "float32") -> str | None:
    if (text := setup.text) is None:
        return "it needs --text"
    is_bf16 = precision == "bf16"

    def troupe(seed: int) -> Report:
        changes = [f"data.train={text}", f"seed={seed}", f"precision={precision}"]
        return train(JOBS / "gpt.toml", setup.scratch / "run", "--trainers=2", *(f"--set={each}" for each in changes))

    def pytorch(*options: str) -> Runner:
        options += ("--bf16",) * is_bf16
        return lambda seed: report_of(setup.python, PEERS / "torch_gpt.py", text, f"--seed={seed}", *options)

    peers = {"PyTorch": pytorch(), "`torch.compile`": pytorch("--compile")}
    if not is_bf16:
        peers["JAX"] = lambda _: report_of(setup.python, PEERS / "jax_gpt.py", text)
    compare(setup, "gpt-bf16" if is_bf16 else "gpt", troupe, peers, SECONDS, "loss", 2, 0 if is_bf16 else gpt_flops())
    return None


def compare_gpt_in_bf16(setup: Setup) -> str | None:
    return compare_gpt(setup, "bf16") if has_bf16() else "the processor has no bf16 instructions"


def compare_fine_tuning(setup: Setup) -> str | None:
    if setup.banking77 is None:
        return "it needs --banking77"
    peer = PEERS / "torch_minilm.py"
    output_of(setup.python, peer, "prepare", setup.scratch, setup.banking77)
    job = Path(shutil.copy(ROOT / "bench/minilm.toml", setup.scratch))
    reports = in_turn(
        setup.rounds,
        {
            "Troupe": lambda seed: train(job, setup.scratch / "run", f"--set=seed={seed}"),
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
    mlp = 128 * 256 + 256 * 256 + 256 * 10
    cases = [
        ("mlp-1", 20000, mlp),
        ("mlp-256", 1000, 256 * mlp),
        ("resnet18-1", 100, 1.814e9),
        ("minilm-1", 200, 3.44e8),
    ]
    for case, calls, multiplications in cases:
        given: list[str | Path] = [setup.scratch / f"{case.split('-')[0]}.onnx", setup.scratch / case, str(calls)]
        ours = partial(time_calls, [PROGRAMS / "bench_serve", *given])
        reports = in_turn(setup.rounds, {"Troupe": ours, "peer": partial(time_calls, [setup.python, peer, *given])})
        for key in ["median", "p99"]:
            sides = reports["Troupe"], reports["peer"]
            figure = Figure(key, "µs", ",.1f")
            # One thread has half of the limit.
            share = 2e6 * share_of_limit(setup, sides[0], figure, 2 * multiplications) if key == "median" else None
            print_row(f"serving {case}, {key}", "onnxruntime", sides, figure, target=1, share=share)
