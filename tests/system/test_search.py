"""Searches over any key of a job file, through the command."""

import csv
import json
import re

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import ROOT, address_of, model_in, result_in, sets, train, troupe, wait_until

HALVING = sets("topology={type='population', strategy='halving', members=9, interval=4}", "epochs=2")


def test_the_example_has_one_winner_on_threads_and_on_processes(tmp_path, start):
    job = ROOT / "examples/jobs/halving.toml"
    calm = train(job, tmp_path / "calm", "--trainers=2")
    # At the winner's high rate, any one validation moves by a point or two with the processor's rounding.
    assert max(each["accuracy"] for each in calm["evaluations"]) >= 0.85
    out = tmp_path / "out"
    coordinator = start("train", job, "--out", out, "--listen=127.0.0.1:0", "--nodes=3", "--trainers=1")
    workers = [start("join", address, "--trainers=1") for address in 2 * [address_of(coordinator)]]
    wait_until(lambda: (out / "metrics.jsonl").exists() and b'"step":100,' in (out / "metrics.jsonl").read_bytes())
    workers[0].kill()
    # The coordinator may notice first, or the other worker may.
    assert re.search("(lost|dropped) node", coordinator.said())
    assert model_in(out) == model_in(tmp_path / "calm")
    assert result_in(out)["leaderboard"] == calm["leaderboard"]

    trials = list(csv.DictReader((out / "trials.csv").open()))
    assert [row["steps"] for row in trials[:3]] == ["2700", "900", "900"]
    assert len(trials) == 27
    assert load_file(out / "model.safetensors")["1.bias"].shape == (int(trials[0]["model.layers[1].out"]),)
    assert "changes" not in (out / "replay.toml").read_text()
    train(out / "replay.toml", tmp_path / "replay")
    assert model_in(tmp_path / "replay") == model_in(out)
    assert json.loads(troupe("eval", "--weights", out, out / "replay.toml").stdout)["accuracy"] == float(
        trials[0]["score"]
    )


def test_a_resume_leaves_no_replay_of_an_earlier_winner(job, tmp_path):
    search = sets(
        "topology={type='population', interval=2, redraw=1}", "topology.search.batch={min=4, max=40, integer=true}"
    )
    job.write_text(job.read_text().replace("epochs = 3", "steps = 2"))
    train(job, tmp_path, *search)
    assert (tmp_path / "replay.toml").exists()
    resumed = troupe("train", job, "--out", tmp_path, *search, "--set=steps=100", "--resume")
    assert "there is no replay.toml" in resumed.stderr
    assert not (tmp_path / "replay.toml").exists()


def test_words_tables_and_keys_of_the_data_are_searched_and_resumed(tmp_path):
    random = np.random.default_rng(0)
    rows = [f"{a * 1000},{b},{int(a * b > 0)}" for a, b in random.normal(size=(400, 2))]
    (tmp_path / "table.csv").write_text("\n".join(["a,b,label", *rows]))
    job = tmp_path / "job.toml"
    job.write_text("""
        steps = 60
        batch = 32
        data = { format = "csv", train = "table.csv", label = "label", validation_share = 0.25 }
        model.loss = "cross_entropy"
        model.layers = [{ type = "linear", out = 4 }, { type = "relu" }, { type = "linear", out = 2 }]
        optimizer = { type = "adam", lr = 0.03 }
        [topology]
        type = "population"
        strategy = "halving"
        members = 12
        interval = 7
        [topology.search]
        "data.standardize" = [false, true]
        "model.layers[0].out" = { min = 5, max = 40, integer = true }
        "model.layers[1]" = [{ type = "tanh" }, { type = "gelu", approximate = true }]
        optimizer.type = ["sgd", "adam"]
        """)
    calm = train(job, tmp_path / "calm")
    winner = calm["leaderboard"][0]
    assert winner["choices"]["data.standardize"] == "true"
    assert 'optimizer.type="adam"' in winner["name"]
    train(job, tmp_path / "out", "--set=steps=10")
    assert train(job, tmp_path / "out", "--resume", "--processes=2")["leaderboard"] == calm["leaderboard"]
    train(tmp_path / "out/replay.toml", tmp_path / "replay")
    assert model_in(tmp_path / "out") == model_in(tmp_path / "calm") == model_in(tmp_path / "replay")
    assert json.loads(troupe("eval", job, "--weights", tmp_path / "out").stdout) == calm["validation"]
    for weights in [tmp_path / "out", tmp_path / "out/checkpoints/step-00000060.ckpt"]:
        assert (
            len(troupe("predict", "--weights", weights, "--input", tmp_path / "table.csv").stdout.splitlines()) >= 400
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["topology.search.model.layers[1].out=[8, 0]"], "with model.layers[1].out=0: model.layers[1]"),
        (["topology.search.model.layers[1].ot=[8]"], "did you mean"),
        (["topology.search.model.layers[1].out={min=2, max=9}"], "whole number"),
        (["topology.search.batch=[8, 64]"], "`steps` in place of `epochs`"),
        (["topology.search.steps=[8, 64]"], "steps is the same for all members"),
        (["topology.search.optimizer.lr=['fast']"], "optimizer.lr needs numbers"),
        (["topology.search.model.layers[1].out=[8, 16]", "topology.strategy=pbt"], "copies weights between members"),
        (["topology={type='population', strategy='hyperband', interval=99}"], "leaves no rung"),
        (
            [
                "topology={type='population', strategy='restarts', ensemble=2}",
                "topology.search.model.layers[2].type=['tanh']",
            ],
            "cannot be part of an ensemble",
        ),
        (["topology.reduction=1"], "reduction must be from 2"),
    ],
)
def test_a_bad_search_is_refused_before_it_trains(job, tmp_path, changes, message):
    refused = troupe("train", job, "--out", tmp_path / "out", *HALVING, *sets(*changes), status=2)
    assert message in refused.stderr
