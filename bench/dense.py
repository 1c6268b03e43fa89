"""The workloads that train a network on Fashion-MNIST under sync averaging."""

import gzip
import json
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

from harness import JOBS, PEERS, PROGRAMS, RATE, Report, Runner, Setup, compare, has_bf16, output_of, report_of, train

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
DDP = ["--workers=2", "--threads=1"]
THREADS = ["--workers=1", "--threads=2"]
# For each sample. A layer's product has two gradients of the same size, and the first layer's has one.
MLP_FLOPS = 2 * (2 * 784 * 512 + 3 * (512 * 256 + 256 * 10))
CNN_FLOPS = 2 * (2 * 28 * 28 * 9 * 32 + 3 * (14 * 14 * 9 * 32 * 64 + 3136 * 128 + 128 * 10))


def fastest_epoch(log: Path) -> float:
    """Samples per second, measured as the peers measure their own."""
    samples: dict[int, float] = defaultdict(float)
    seconds: dict[int, float] = defaultdict(float)
    for event in map(json.loads, log.read_text().splitlines()):
        if event["event"] == "step":
            samples[event["epoch"]] += event["samples"]
            seconds[event["epoch"]] += event["compute_seconds"] + event["exchange_seconds"] + event["wait_seconds"]
    return max(samples[epoch] / seconds[epoch] for epoch in samples)


def troupe(model: str, *options: str) -> Runner:
    def run(seed: int) -> Report:
        with tempfile.TemporaryDirectory() as out:
            report = train(JOBS / f"{model}.toml", Path(out), f"--set=seed={seed}", *options)
            return report | {"samples_per_s": fastest_epoch(Path(out, "metrics.jsonl"))}

    return run


def pytorch(setup: Setup, model: str, *options: str) -> Runner:
    return lambda seed: report_of(setup.python, PEERS / "torch_dense.py", model, *options, f"--seed={seed}")


def libtorch(setup: Setup, model: str) -> Runner:
    """Built against the LibTorch inside the peers' PyTorch, which is newer and faster than Debian's."""
    torch = output_of(setup.python, "-c", "import torch; print(torch.__path__[0])").strip()
    program = setup.scratch / "libtorch_dense"
    headers = [f"-isystem{torch}/include", f"-isystem{torch}/include/torch/csrc/api/include"]
    libraries = [f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-ltorch_cpu", "-lc10"]
    output_of("g++", "-std=c++20", "-O1", PEERS / "libtorch_dense.cpp", "-o", program, *headers, *libraries)
    for packed in FASHION_MNIST.glob("*.gz"):
        with gzip.open(packed) as source, (setup.scratch / packed.stem).open("wb") as file:
            shutil.copyfileobj(source, file)
    return lambda seed: report_of(program, model, setup.scratch, str(seed))


def onednn_mlp(seed: int) -> Report:
    return report_of(PROGRAMS / "bench_onednn_mlp", FASHION_MNIST, str(seed))


def peers_in_one_process(setup: Setup, model: str) -> dict[str, Runner]:
    return {
        "PyTorch": pytorch(setup, model, *THREADS),
        "`torch.compile`": pytorch(setup, model, *THREADS, "--compile"),
        "LibTorch": libtorch(setup, model),
    }


def compare_mlp(setup: Setup) -> None:
    peers = peers_in_one_process(setup, "mlp") | {
        "JAX": lambda seed: report_of(setup.python, PEERS / "jax_dense.py", str(seed)),
    }
    compare(setup, "mlp", troupe("mlp", "--trainers=2"), peers, RATE, "accuracy", 1.5, MLP_FLOPS)
    compare(setup, "mlp", troupe("mlp", "--trainers=2"), {"a bare oneDNN loop": onednn_mlp}, RATE, "accuracy", None)


def compare_mlp_over_tcp(setup: Setup) -> None:
    ours = troupe("mlp", "--processes=2", "--trainers=1")
    compare(setup, "mlp-tcp", ours, {"DDP": pytorch(setup, "mlp", *DDP)}, RATE, "accuracy", 3, MLP_FLOPS)


def compare_cnn(setup: Setup) -> None:
    peers = peers_in_one_process(setup, "cnn") | {"DDP": pytorch(setup, "cnn", *DDP)}
    compare(setup, "cnn", troupe("cnn", "--trainers=2"), peers, RATE, "accuracy", 2.5, CNN_FLOPS)


def compare_cnn_in_bf16(setup: Setup) -> str | None:
    if not has_bf16():
        return "the processor has no bf16 instructions"
    peers = {"PyTorch": pytorch(setup, "cnn", *THREADS, "--bf16"), "DDP": pytorch(setup, "cnn", *DDP, "--bf16")}
    compare(setup, "cnn-bf16", troupe("cnn", "--trainers=2", "--set=precision=bf16"), peers, RATE, "accuracy", 2)
    return None
