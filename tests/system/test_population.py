"""Populations through the command."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import (
    ENDLESS,
    ROOT,
    address_of,
    model_in,
    result_in,
    sets,
    train,
    troupe,
    wait_for_nodes,
    wait_until,
)

PBT = sets(
    "topology={type='population', members=6, interval=5}",
    "topology.search.optimizer.lr={min=1e-4, max=0.1, scale='log'}",
    "topology.search.optimizer.beta1=[0.5, 0.8, 0.9]",
)


def test_the_example_ends_in_the_same_bits_when_a_process_is_killed(tmp_path, start):
    job = ROOT / "examples/jobs/pbt.toml"
    calm = train(job, tmp_path / "calm", "--trainers=2")
    assert calm["validation"]["accuracy"] >= 0.85
    out = tmp_path / "out"
    coordinator = start("train", job, "--out", out, "--listen=127.0.0.1:0", "--nodes=2", "--trainers=1")
    worker = start("join", address_of(coordinator), "--trainers=1")
    wait_until(lambda: (out / "metrics.jsonl").exists() and b'"step":500,' in (out / "metrics.jsonl").read_bytes())
    worker.kill()
    assert "lost node 1" in coordinator.said()
    assert model_in(out) == model_in(tmp_path / "calm")
    assert result_in(out)["leaderboard"] == calm["leaderboard"]
    train(out / "replay.toml", tmp_path / "replay")
    assert model_in(tmp_path / "replay") == model_in(out)


def test_the_winner_is_replayed_with_its_schedule_and_its_best_step(job, tmp_path):
    result = train(
        job, tmp_path / "out", *PBT, *sets("schedule.type=cosine", "listeners.early_stopping.patience=2", "epochs=30")
    )
    assert len(result["lineage"]) > 1
    replayed = train(tmp_path / "out/replay.toml", tmp_path / "replay")
    assert replayed["steps"] == result["best"]["step"]
    assert model_in(tmp_path / "replay") == model_in(tmp_path / "out")
    assert json.loads(troupe("eval", job, *PBT, "--weights", tmp_path / "out").stdout) == result["validation"]


@pytest.mark.parametrize("in_file", ['"optimizer.lr"', "optimizer.lr"])
@pytest.mark.parametrize("in_set", ['"optimizer.lr"', "optimizer.lr"])
def test_a_searched_name_is_one_key_with_or_without_quotes(job, in_file, in_set):
    job.write_text(
        job.read_text() + f"type = 'population'\n[topology.search]\n{in_file} = {{ min = 0.1, max = 0.9 }}\n"
    )
    for change, expected in [("=[1, 2]", "one of 1, 2"), (".max=0.5", "a number from 0.1 to 0.5")]:
        printed = troupe("inspect", job, "--json", f"--set=topology.search.{in_set}{change}").stdout
        assert json.loads(printed)["settings"]["topology.search.optimizer.lr"] == expected


def test_nodes_come_and_go(job, tmp_path, start):
    out = tmp_path / "out"
    coordinator = start("train", job, "--out", out, *PBT, *ENDLESS, "--listen=127.0.0.1:0", "--trainers=0")
    address = address_of(coordinator)
    workers = [start("join", address, "--trainers=1") for _ in range(3)]
    for turn in range(6):
        wait_for_nodes(out, 4)
        worker = workers.pop(0)
        worker.kill() if turn % 2 else worker.terminate()
        wait_for_nodes(out, 3)
        workers.append(start("join", address, "--trainers=1"))
    coordinator.terminate()
    assert coordinator.wait() == 130
    steps = f"--set=steps={result_in(out)['steps'] + 7}"
    resumed = train(job, out, *PBT, *ENDLESS, steps, "--resume")
    assert train(job, tmp_path / "calm", *PBT, *ENDLESS, steps)["leaderboard"] == resumed["leaderboard"]
    assert model_in(out) == model_in(tmp_path / "calm")


def test_an_ensemble_averages_probabilities(job, tmp_path):
    changes = sets("topology={type='population', strategy='restarts', members=4, ensemble=3, keep=3}", "steps=10")
    result = train(job, tmp_path, *changes, "--processes=2")
    inputs, labels = (torch.from_numpy(np.load(tmp_path / f"validation_{name}.npy")) for name in "xy")
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(72, 16), torch.nn.ReLU(), torch.nn.Linear(16, 3))
    mean = 0
    for standing in result["leaderboard"][:3]:
        network.load_state_dict(load_file(tmp_path / f"model.members/{standing['member']}.safetensors"))
        mean += network(inputs).softmax(1).detach() / 3
    weights = ["--weights", tmp_path / "model.ensemble.safetensors"]
    scores = json.loads(troupe("eval", job, *weights).stdout)
    assert scores["loss"] == pytest.approx(torch.nn.functional.nll_loss(mean.log(), labels).item(), abs=1e-5)
    printed = troupe("predict", job, *weights, "--input", tmp_path / "validation_x.npy").stdout
    assert list(map(int, printed.split())) == mean.argmax(1).tolist()


@pytest.mark.parametrize("strategy", ["es", "truncation"])
def test_strategies_without_gradients_learn_alike_on_any_placement(job, tmp_path, strategy):
    changes = sets(f"topology={{type='population', strategy='{strategy}', members=32, deviation=0.05}}", "epochs=10")
    assert train(job, tmp_path / "one", *changes, "--trainers=1")["validation"]["accuracy"] > 0.8
    train(job, tmp_path / "three", *changes, "--processes=3")
    assert model_in(tmp_path / "one") == model_in(tmp_path / "three")
