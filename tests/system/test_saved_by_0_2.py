"""Runs that the command of version 0.2 saved must go on and answer as they did. Their files may not change."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import ROOT, troupe

SAVED = ROOT / "tests/system/saved_by_0_2"
RUNS = sorted(path.parent.name for path in SAVED.glob("*/job.toml"))


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_leads_to_the_saved_model(name, tmp_path):
    saved = shutil.copytree(SAVED / name, tmp_path / name)
    shutil.copytree(saved / "checkpoints", tmp_path / "run/checkpoints")
    assert "resuming at step 4" in troupe("train", saved / "job.toml", "--out", tmp_path / "run", "--resume").stderr
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (tmp_path / "run", saved))
    assert ours.keys() == theirs.keys()
    for key, tensor in theirs.items():
        np.testing.assert_allclose(ours[key], tensor, atol=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_model_answers_from_its_file_alone(name):
    saved = SAVED / name
    (inputs,) = saved.glob("inputs*")
    answers = troupe("predict", "--weights", saved / "model.safetensors", "--input", inputs, "--raw").stdout
    numbers = [word for word in answers.split() if not word.endswith(".png")]
    np.testing.assert_allclose(np.array(numbers, dtype=float), np.loadtxt(saved / "answers.txt").ravel(), atol=1e-5)
