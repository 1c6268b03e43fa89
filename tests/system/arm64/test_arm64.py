"""The arm64 command under qemu, beside this machine's. scripts/test-platforms builds it in TROUPE_ARM64_ROOT."""

import os
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import TROUPE, Background, address_of, model_in, result_in, sets

ROOT = os.environ["TROUPE_ARM64_ROOT"]
ARM64 = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", ROOT, f"{ROOT}/troupe/build/bin/troupe"]
X86 = [TROUPE]
LAYERS = """[
  { type = "conv2d", out = 16, kernel = 3, padding = 1 }, { type = "relu" }, { type = "max_pool2d", kernel = 2 },
  { type = "conv2d", out = 16, kernel = 3, padding = 1 }, { type = "relu" }, { type = "flatten" },
  { type = "linear", out = 64 }, { type = "relu" }, { type = "linear", out = 3 },
]"""
OPTIONS = sets(
    f"model.layers={LAYERS}", "optimizer.type=sgd", "optimizer.momentum=0.9", "listeners.checkpoint.every_steps=20"
)


def run(command, *arguments):
    return subprocess.run([*command, *arguments], check=True, stdout=subprocess.PIPE, text=True, timeout=600).stdout


def train_on_two(leader, follower, job, out):
    nodes = [Background([*leader, "train", job, "--out", out, *OPTIONS, "--listen=127.0.0.1:0", "--nodes=2"])]
    try:
        nodes.append(Background([*follower, "join", address_of(nodes[0])]))
        assert [node.wait() for node in nodes] == [0, 0], [node.said() for node in nodes]
    finally:
        for node in nodes:
            node.kill()
    assert len(result_in(out)["nodes"]) == 2


def assert_nearly_the_same_model(one, other):
    ours, theirs = (load_file(out / "model.safetensors") for out in (one, other))
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-4)


def test_two_processes_end_in_the_bits_of_one(job, tmp_path):
    run(ARM64, "train", job, "--out", tmp_path / "one", *OPTIONS)
    train_on_two(ARM64, ARM64, job, tmp_path / "two")
    assert model_in(tmp_path / "two") == model_in(tmp_path / "one")


def test_both_processors_train_in_one_cluster(job, tmp_path):
    run(X86, "train", job, "--out", tmp_path / "alone", *OPTIONS)
    train_on_two(X86, ARM64, job, tmp_path / "mixed")
    assert_nearly_the_same_model(tmp_path / "mixed", tmp_path / "alone")


@pytest.mark.parametrize(("first", "second"), [(ARM64, X86), (X86, ARM64)], ids=["to_x86", "to_arm64"])
def test_a_checkpoint_and_a_model_move(job, tmp_path, first, second):
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    run(first, "train", job, "--out", whole, *OPTIONS)
    run(first, "train", job, "--out", resumed, *OPTIONS, *sets("steps=20"))
    run(second, "train", job, "--out", resumed, *OPTIONS, "--resume")
    assert result_in(resumed)["steps"] == result_in(whole)["steps"] > 20
    assert_nearly_the_same_model(resumed, whole)

    predict = ["predict", "--weights", whole / "model.safetensors", "--input", tmp_path / "validation_x.npy"]
    answers = [[line.split(",")[0] for line in run(each, *predict).splitlines()] for each in (first, second)]
    assert len(answers[0]) >= 100
    assert answers[0] == answers[1]
