"""AUC against ranks that NumPy computes."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import troupe

JOB = """
steps = 0
model = { loss = "logistic", layers = [{ type = "linear", out = 1, bias = false }] }

[data]
format = "npy"
train = { inputs = "x.npy", labels = "y.npy" }
validation = { inputs = "x.npy", labels = "y.npy" }
"""


def exact_auc(logits, labels):
    negatives = np.sort(logits[~labels])
    below = sum(np.searchsorted(negatives, logits[labels], side) for side in ["left", "right"]) / 2
    return below.mean() / len(negatives)


def evaluated(folder, logits, labels, *arguments):
    np.save(folder / "x.npy", logits[:, None])
    np.save(folder / "y.npy", labels.astype(np.float32))
    save_file({"0.weight": np.ones((1, 1), np.float32)}, folder / "weights.safetensors")
    (folder / "job.toml").write_text(JOB)
    done = troupe("eval", folder / "job.toml", "--weights", folder / "weights.safetensors", *arguments)
    return json.loads(done.stdout)["auc"]


def scores(count):
    random = np.random.default_rng(0)
    labels = random.random(count) < 0.3
    return random.normal(size=count) + labels, labels


@pytest.mark.parametrize(
    "spread",
    [
        lambda x: x / 100 - 9,
        lambda x: x / 1000 + 500,
        lambda x: x * 1e-20,
        lambda x: x * 1e20,
        np.round,
        lambda x: np.where(abs(x) > 2, x * 1e6, x * 1e-4 + 3),
    ],
)
def test_it_is_exact_for_any_spread_and_any_portions(tmp_path, spread):
    logits, labels = scores(2000)
    logits = spread(logits).astype(np.float32)
    found = evaluated(tmp_path, logits, labels)
    assert found == pytest.approx(exact_auc(logits, labels), abs=1e-12)
    assert found == evaluated(tmp_path, logits, labels, "--set=batch=7", "--trainers=3")


def test_it_is_close_for_more_outputs_than_are_kept(tmp_path):
    logits, labels = scores(700_000)
    logits = np.where(np.arange(len(logits)) % 2, logits * 1e3, logits / 100 - 9).astype(np.float32)
    found = evaluated(tmp_path, logits, labels, "--set=batch=65536", "--trainers=2")
    assert found == pytest.approx(exact_auc(logits, labels), abs=1e-5)
