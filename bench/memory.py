"""The memory workload: the bytes that Adam's training takes for each further parameter."""

from collections.abc import Callable

from harness import JOBS, PEERS, Figure, Runner, Setup, compare, train, usage_of

WIDTHS = (16384, 49152)


def growth_of(peak_mib: Callable[[int], float]) -> Runner:
    """From the peak memory with two widths of a hidden layer, between 784 inputs and 10 outputs.

    The batch is small, so that its activations hardly count.
    """
    more_parameters = (WIDTHS[1] - WIDTHS[0]) * (784 + 1 + 10)
    return lambda _: {"bytes": (peak_mib(WIDTHS[1]) - peak_mib(WIDTHS[0])) * 2**20 / more_parameters}


def compare_memory(setup: Setup) -> None:
    def troupe(width: int) -> float:
        layers = f"[{{type='flatten'}},{{type='linear',out={width}}},{{type='relu'}},{{type='linear',out=10}}]"
        options = ["--trainers=2", "--set=steps=20", "--set=batch=16", f"--set=model.layers={layers}"]
        return train(JOBS / "mlp.toml", setup.scratch / "run", *options)["peak_mib"]

    def pytorch(width: int) -> float:
        return usage_of(setup.python, PEERS / "torch_memory.py", str(width))["peak_mib"]

    figure = Figure("bytes", "bytes a parameter", ".1f")
    compare(setup, "memory", growth_of(troupe), {"PyTorch": growth_of(pytorch)}, figure, None, 16 / 20)
