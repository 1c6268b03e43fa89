"""The example jobs, on real data."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from support import ROOT, events_in, model_in, result_in, sets, step_in, train, troupe, wait_until
from torch import nn

DATA = Path("/usr/share/datasets/fashion-mnist")
MLP = ROOT / "examples/jobs/mlp.toml"
CNN = ROOT / "examples/jobs/cnn.toml"


def read(name, header):
    return np.frombuffer(gzip.decompress((DATA / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)


def check_with_pytorch(job, out, model):
    weights = out / "model.safetensors"
    model.load_state_dict({name: torch.from_numpy(value) for name, value in load_file(weights).items()})
    images = torch.from_numpy(read("images-idx3", 16).reshape(-1, 1, 28, 28).astype(np.float32) / 255)
    with torch.no_grad():
        theirs = torch.cat([model(part).argmax(1) for part in images.split(500)]).numpy()
    validation = result_in(out)["validation"]
    assert (theirs == read("labels-idx1", 8)).mean() == pytest.approx(validation["accuracy"], abs=2e-4)
    ours = troupe("predict", job, "--weights", weights, "--input", DATA / "t10k-images-idx3-ubyte.gz").stdout
    assert (np.array(ours.split(), int) != theirs).sum() <= 2
    assert json.loads(troupe("eval", job, "--weights", weights).stdout) == validation


def test_mlp(tmp_path):
    result = train(MLP, tmp_path)
    assert (result["stop"], result["steps"], result["samples"]) == (
        {"reason": "finished", "detail": "3 epochs"},
        1407,
        180000,
    )
    assert result["validation"]["accuracy"] >= 0.85
    layers = [nn.Flatten(), nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10)]
    check_with_pytorch(MLP, tmp_path, nn.Sequential(*layers))


def test_cnn(tmp_path):
    assert train(CNN, tmp_path)["validation"]["accuracy"] >= 0.88
    layers = [
        *[nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10)],
    ]
    check_with_pytorch(CNN, tmp_path, nn.Sequential(*layers))


@pytest.mark.parametrize(("job", "steps"), [(MLP, 600), (CNN, 60)])
def test_the_same_bits_on_any_placement_and_after_a_kill(tmp_path, start, job, steps):
    changes = sets("topology.portions=4", f"steps={steps}", f"listeners.checkpoint.every_steps={steps // 6}")
    models = set()
    for placement in ["--trainers=1", "--trainers=2", "--trainers=3", "--processes=2"]:
        train(job, tmp_path / placement, *changes, placement)
        models.add(model_in(tmp_path / placement))

    out = tmp_path / "killed"
    # The run has no end in reach, so the kill cannot come too late. Checkpoints past the first are taken away.
    process = start(
        "train",
        job,
        "--out",
        out,
        *changes,
        *sets(
            "epochs=100",
            f"steps={steps * 100}",
            f"listeners.checkpoint.every_steps={steps * 2 // 3}",
            "listeners.checkpoint.keep=0",
        ),
    )
    first = out / "checkpoints" / f"step-{steps * 2 // 3:08}.ckpt"
    wait_until(lambda: first.exists() and step_in(out) > steps * 2 // 3)
    process.kill()
    process.wait()
    for later in set((out / "checkpoints").glob("step-*")) - {first}:
        later.unlink()
    train(job, out, *changes, "--resume")
    assert [event["step"] for event in events_in(out) if event["event"] == "start"] == [0, steps * 2 // 3]
    assert models == {model_in(out)}
