"""Measures how time and memory grow with the job, and a step with the processes. See docs/scaling.md."""

import gzip
import random
import shutil
import struct
import tempfile
from collections.abc import Callable
from pathlib import Path

from dense import FASHION_MNIST
from exchange import steps_among
from harness import JOBS, PROGRAMS, TROUPE, Report, output_of, train, usage_of


def mlp(folder: Path, *changes: str) -> Report:
    return train(JOBS / "mlp.toml", folder / "run", "--trainers=2", *(f"--set={change}" for change in changes))


def more_data(times: int, folder: Path) -> Report:
    for name, header in [("images-idx3", 16), ("labels-idx1", 8)]:
        with gzip.open(FASHION_MNIST / f"train-{name}-ubyte.gz") as source, (folder / name).open("wb") as file:
            head = source.read(header)
            file.write(head[:4] + struct.pack(">I", 60000 * times) + head[8:])
            for _ in range(times):
                source.seek(header)
                shutil.copyfileobj(source, file)
    return mlp(folder, "epochs=1", f"data.train={{inputs='{folder}/images-idx3',labels='{folder}/labels-idx1'}}")


def larger_model(times: int, folder: Path) -> Report:
    hidden = f"{{type='linear',out={640 * times}}},{{type='relu'}}"
    return mlp(folder, "epochs=1", f"model.layers=[{{type='flatten'}},{hidden},{{type='linear',out=10}}]")


def more_steps(times: int, folder: Path) -> Report:
    return mlp(folder, f"epochs={30 * times}", "model.layers=[{type='flatten'},{type='linear',out=10}]")


def larger_onnx_file(times: int, folder: Path) -> Report:
    hidden = f"{{type='linear',out={3200 * times}}},{{type='relu'}}"
    mlp(folder, "steps=1", f"model.layers=[{{type='flatten'}},{hidden},{{type='linear',out=10}}]")
    output_of(TROUPE, "export", "--weights", folder / "run", "--out", folder / "model.onnx")
    return mlp(folder, "steps=50", f"model={{onnx='{folder}/model.onnx',loss='cross_entropy'}}")


def gpt(folder: Path, megabytes: int, context: int) -> Report:
    with (folder / "text.txt").open("w") as file:
        for part in range(megabytes):
            file.write("".join(random.Random(part).choices("etaoin shrdlu\n", k=1_000_000)))
    share = 0.01 / megabytes
    changes = [f"data.train={folder}/text.txt", f"data.context={context}", f"data.validation_share={share}", "steps=30"]
    return train(JOBS / "gpt.toml", folder / "run", *(f"--set={change}" for change in changes))


def more_trials(times: int, folder: Path) -> Report:
    return train(JOBS / "halving.toml", folder / "run", f"--set=topology.members={27 * times}")


GROWTHS: dict[str, Callable[[int, Path], Report]] = {
    "60,000 samples": more_data,
    "509,000 weights": larger_model,
    "14,070 steps": more_steps,
    "5 million rows": lambda times, folder: usage_of(PROGRAMS / "bench_big_table", folder, str(5 * times)),
    "100 members": lambda times, _: usage_of(PROGRAMS / "bench_many_members", str(100 * times)),
    "an ONNX file of 10 MB": larger_onnx_file,
    "10 MB of text": lambda times, folder: gpt(folder, 10 * times, 64),
    "a context of 64": lambda times, folder: gpt(folder, 1, 64 * times),
    "rollouts of 8,192 moves": lambda times, _: usage_of(PROGRAMS / "bench_rollouts", str(8192 * times)),
    "27 trials of halving": more_trials,
}


def main() -> None:
    print("| From | Seconds | At ten times | Peak MiB | At ten times |\n|---|---|---|---|---|")
    for name, measure in GROWTHS.items():
        reports = []
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                reports.append(measure(times, Path(folder)))
        seconds = [f"{report['whole_seconds']:.1f}" for report in reports]
        memory = [f"{report['peak_mib']:,.0f}" for report in reports]
        print(f"| {' | '.join([name, *seconds, *memory])} |", flush=True)

    print("\n| Processes | Models sent by a node | Milliseconds a step, 2 MiB | 4 KiB |\n|---|---|---|---|")
    for processes in (2, 4, 8, 16, 32):
        large, small = (steps_among(processes, size, 50) for size in (2 << 20, 4 << 10))
        print(
            f"| {processes} | {large['bytes_sent'] / (2 << 20):.2f} | {large['step_ms']:.1f} | {small['step_ms']:.2f} |"
        )


if __name__ == "__main__":
    main()
