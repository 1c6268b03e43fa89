"""Runs Troupe and its peers in turn on the same workloads, and prints the ratios. See docs/performance.md."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import dense
import exchange
import memory
import population
import reinforcement
import sequences
import shapes
import sparse
import tables
from harness import PEERS, ROOT, Setup, output_of, print_heading


def compare_on_gpu(setup: Setup) -> str | None:
    if output_of(setup.python, "-c", "import torch; print(torch.cuda.device_count())").strip() == "0":
        return "there is no GPU"
    print("\n" + output_of(setup.python, ROOT / "bench/gpu.py", f"--rounds={setup.rounds}"))
    return None


# Each prints its rows, or returns why it cannot run.
WORKLOADS: dict[str, Callable[[Setup], str | None]] = {
    "shapes": shapes.compare_shapes,
    "mlp": dense.compare_mlp,
    "mlp-tcp": dense.compare_mlp_over_tcp,
    "cnn": dense.compare_cnn,
    "cnn-bf16": dense.compare_cnn_in_bf16,
    "gpt": sequences.compare_gpt,
    "gpt-bf16": sequences.compare_gpt_in_bf16,
    "onnx": sequences.compare_fine_tuning,
    "serving": sequences.compare_serving,
    "memory": memory.compare_memory,
    "csv": tables.compare_csv,
    "exchange": exchange.compare,
    "exchange-mpi": exchange.compare_with_mpi,
    "ctr": sparse.compare_ctr,
    "deepwalk": sparse.compare_deepwalk,
    "pbt": population.compare_pbt,
    "halving": population.compare_halving,
    "ppo": reinforcement.compare_ppo,
    "walker": reinforcement.compare_walker,
    "gpu": compare_on_gpu,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--python", required=True, help="an interpreter with the peers that docs/performance.md lists")
    parser.add_argument("--paddle-python", help="one with paddlepaddle 3.0.0 and scikit-learn, to add that peer to ctr")
    parser.add_argument("--blogcatalog", type=Path, help="the folder of its edges.csv and group-edges.csv")
    parser.add_argument("--text", type=Path, help="Tiny Shakespeare's input.txt, for gpt")
    parser.add_argument("--banking77", type=Path, help="the folder of its train.csv and test.csv, for onnx")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")

    peak_flops = float(output_of(arguments.python, PEERS / "matrix_limit.py"))
    print(f"The limit is {peak_flops / 1e9:.0f} GFLOP/s, that of a large matrix product on two cores.\n")
    print_heading()
    for name in arguments.workloads:
        with tempfile.TemporaryDirectory() as scratch:
            setup = Setup(
                arguments.python,
                arguments.rounds,
                Path(scratch),
                arguments.paddle_python,
                arguments.blogcatalog,
                arguments.text,
                arguments.banking77,
                peak_flops,
            )
            if why_not := WORKLOADS[name](setup):
                print(f"| {name} | | not run: {why_not} | | | | |", flush=True)


if __name__ == "__main__":
    main()
