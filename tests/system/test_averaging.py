"""Local SGD beside PyTorch, the perceptron beside NumPy, and the lock-step methods through real kills."""

import copy
import itertools
import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from support import (
    ENDLESS,
    ROOT,
    address_of,
    sets,
    stop_and_compare_with_a_calm_run,
    train,
    troupe,
    wait_for_nodes,
)
from torch import nn


@pytest.mark.parametrize("outer", [False, True])
def test_local_sgd_is_pytorchs_adam_with_weights_and_state_averaged(job, tmp_path, outer):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(72, 16), nn.ReLU(), nn.Linear(16, 3))
    save_file({name: value.numpy() for name, value in model.state_dict().items()}, tmp_path / "init.safetensors")
    topology = f'topology={{type="local_sgd",replicas=2,period=3,outer={str(outer).lower()}}}'
    changes = sets("steps=12", "data.shuffle=false", f"model.init={tmp_path}/init.safetensors", topology)
    train(job, tmp_path / "out", *changes, "--processes=2")

    x, y = (torch.from_numpy(np.load(tmp_path / f"train_{name}.npy")).split(32) for name in "xy")
    replicas = [copy.deepcopy(model) for _ in range(2)]
    adams = [torch.optim.Adam(replica.parameters(), lr=0.01) for replica in replicas]
    sgd = torch.optim.SGD(
        model.parameters(), **({"lr": 0.7, "momentum": 0.9, "nesterov": True} if outer else {"lr": 1})
    )
    for step in range(12):
        adams[step % 2].zero_grad()
        nn.functional.cross_entropy(replicas[step % 2](x[step]), y[step]).backward()
        adams[step % 2].step()
        if step % 6 < 5:
            continue
        for common, one, other in zip(*(each.parameters() for each in [model, *replicas]), strict=True):
            common.grad = (common - (one + other) / 2).detach()
            for key in ["exp_avg", "exp_avg_sq"]:
                adams[1].state[other][key].copy_(adams[0].state[one][key].add_(adams[1].state[other][key]).div_(2))
        sgd.step()
        for replica in replicas:
            replica.load_state_dict(model.state_dict())
    for name, found in load_file(tmp_path / "out/model.safetensors").items():
        np.testing.assert_allclose(found, model.state_dict()[name], atol=1e-4)


def queries_in(file):
    lines = [line.split() for line in file.read_text().splitlines()]
    for _, group in itertools.groupby(lines, key=lambda words: words[1]):
        candidates = list(group)
        features = np.zeros((len(candidates), 40))
        for row, words in zip(features, candidates, strict=True):
            row[[int(word.removesuffix(":1")) - 1 for word in words[2:]]] = 1
        yield features, np.array([words[0] == "1" for words in candidates])


def test_the_averaged_perceptron_is_numpys(jobs, tmp_path):
    job = jobs / "perceptron.toml"
    result = train(job, tmp_path, *sets("epochs=3", "data.shuffle=false"), "--processes=2")
    queries = list(queries_in(jobs / "../data/rankings-train.svm"))
    passes = [np.zeros(40)]
    for _ in range(3):
        parts = np.tile(passes[-1], (8, 1))
        for index, (features, is_right) in enumerate(queries):
            weights = parts[index // 500]
            scores = features @ weights
            rival = np.where(is_right, -np.inf, scores).argmax()
            if not is_right.all() and scores[rival] >= scores[is_right][0]:
                weights += features[is_right][0] - features[rival]
        passes.append(parts.mean(0))
    mean = np.mean(passes[1:], axis=0)
    np.testing.assert_allclose(load_file(tmp_path / "model.safetensors")["weight"], mean, atol=1e-5)
    assert result["validation"]["accuracy"] > 0.9
    assert json.loads(troupe("eval", job, "--weights", tmp_path).stdout) == result["validation"]
    held_out = jobs / "../data/rankings-validation.svm"
    printed = troupe("predict", job, "--weights", tmp_path, "--input", held_out).stdout.split()
    assert np.mean(np.array(printed, int) == [(each @ mean).argmax() for each, _ in queries_in(held_out)]) > 0.99


@pytest.mark.parametrize(
    ("text", "cause"),
    [("1 qid:1 1:1\n0 2:1\n", ":2: expected qid:N"), ("1 qid:1 1:1\n1 qid:2\n0 qid:1 2:1\n", ":3: qid:1 comes again")],
)
def test_a_bad_ranking_is_refused_with_its_line(jobs, tmp_path, text, cause):
    (tmp_path / "bad.svm").write_text(text)
    change = f"--set=data.train={tmp_path}/bad.svm"
    assert cause in troupe("train", jobs / "perceptron.toml", "--out", tmp_path / "out", change, status=2).stderr


@pytest.mark.parametrize(
    "topology",
    [
        '{type="local_sgd",replicas=3,period=2}',
        '{type="mixing",parts=5}',
        '{portions=4,compression="fp16"}',
        '{portions=4,compression="bf16"}',
    ],
)
def test_kills_change_no_bit(job, tmp_path, start, topology):
    out, change = tmp_path / "out", f"--set=topology={topology}"
    coordinator = start(
        "train", job, "--out", out, *ENDLESS, change, "--listen=127.0.0.1:0", "--nodes=3", "--trainers=1"
    )
    address = address_of(coordinator)
    workers = [start("join", address, "--trainers=1") for _ in range(2)]
    for _ in range(4):
        wait_for_nodes(out, 3)
        workers.pop(0).kill()
        wait_for_nodes(out, 2)
        workers.append(start("join", address, "--trainers=1"))
    stop_and_compare_with_a_calm_run(coordinator, job, out, change)


@pytest.mark.parametrize(
    ("change", "least"),
    [('topology={type="gossip",replicas=2}', 0.84), ('topology={type="threshold"}', 0.82), ("precision=bf16", 0.85)],
)
def test_the_mlp_learns(tmp_path, change, least):
    result = train(ROOT / "examples/jobs/mlp.toml", tmp_path, *sets(change), "--processes=2")
    assert result["validation"]["accuracy"] >= least
