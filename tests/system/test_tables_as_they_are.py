"""Tables that nobody has tidied, through the command at its default settings."""

import csv
import datetime
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import model_in, sets, train, troupe

CASES = Path(__file__).parent / "cases"
SAVED = Path(__file__).parent / "saved_by_0_1/table"


def predict(job, out, table, *arguments):
    return troupe("predict", job, "--weights", out, "--input", table, *arguments).stdout.splitlines()


def evaluate(job, out, *changes):
    return json.loads(troupe("eval", job, "--weights", out, *sets(*changes)).stdout)


def last_column(table, separator=","):
    return [row[-1] for row in csv.reader(table.open(), delimiter=separator)][1:]


def write_job(folder, rows, loss, outputs, data="validation_share = 0.25"):
    with (folder / "t.csv").open("w") as file:
        csv.writer(file).writerows(rows)
    (folder / "job.toml").write_text(f"""
        epochs = 15
        batch = 32
        optimizer.lr = 0.01
        [data]
        format = "csv"
        train = "t.csv"
        {data}
        [model]
        loss = "{loss}"
        layers = [{{ type = "linear", out = 32 }}, {{ type = "relu" }}, {{ type = "linear", out = {outputs} }}]
    """)
    return folder / "job.toml"


@pytest.mark.parametrize(
    ("case", "trained", "asked"),
    [
        ("constant-column", "train.csv", "new.csv"),
        ("constant-column", "train-rounding.csv", "new-rounding.csv"),
        ("units-become-categories", "usd.csv", "usd.csv"),
        ("units-become-categories", "yen.csv", "yen.csv"),
        ("units-become-categories", "decibels.csv", "decibels.csv"),
        ("units-become-categories", "dates.csv", "dates.csv"),
        ("labels-merged", "letters.csv", "letters.csv"),
        ("labels-merged", "sections.csv", "sections.csv"),
        ("index-columns", "unnamed.csv", "unnamed.csv"),
        ("label-named-na", "train.csv", "train.csv"),
        ("space-separated", "train.txt", "train.txt"),
    ],
)
def test_the_model_learns_the_labels(case, trained, asked, tmp_path):
    job, table = CASES / case / "job.toml", CASES / case / asked
    result = train(job, tmp_path, *sets(f"data.train={CASES / case / trained}"))
    labels = last_column(table, " " if asked.endswith(".txt") else ",")
    assert np.mean(np.array(predict(job, tmp_path, table)) == labels) >= 0.9
    assert (result.get("validation") or {"accuracy": 1})["accuracy"] >= 0.85


def test_an_index_is_not_learnt(tmp_path):
    case = CASES / "index-columns"
    assert train(case / "job.toml", tmp_path)["validation"]["accuracy"] < 0.65


@pytest.mark.parametrize("name", ["quotes.csv", "ditto.csv"])
def test_stray_quotes_are_refused_with_their_line(name, tmp_path):
    case = CASES / "stray-quotes"
    refused = troupe("train", case / "job.toml", *sets(f"data.train={case / name}"), "--out", tmp_path, status=2)
    assert f"{name}:102: " in refused.stderr


def test_an_empty_row_gets_its_line(tmp_path):
    case = CASES / "blank-rows"
    train(case / "job.toml", tmp_path)
    answers = predict(case / "job.toml", tmp_path, case / "q1.csv")
    assert (len(answers), answers[0], answers[2]) == (3, "hi", "lo")


def test_a_large_label_is_learnt(tmp_path):
    case = CASES / "large-label"
    train(case / "job.toml", tmp_path)
    prices = np.array(last_column(case / "train.csv"), float)
    answers = np.array(predict(case / "job.toml", tmp_path, case / "train.csv"), float)
    assert np.std(answers - prices) < 0.2 * np.std(prices)


def test_a_first_file_trains_with_no_column_listed(tmp_path):
    draw = random.Random(0)
    rows, prices = [["TripId", "Rider", "Ticket", "Start", "Zone", "Distance", "Note", "Fare"]], []
    for i in range(1500):
        start = datetime.datetime(2024, 1, 1) + datetime.timedelta(minutes=draw.randrange(60 * 24 * 90))
        zone = draw.choice(["Airport", "Centre", "Docks", f"Village {i}"])
        kilometres = round(draw.uniform(1, 30), 1)
        prices.append(round(1000 + 40 * kilometres + 500 * (zone == "Airport") + 600 * (8 <= start.hour < 18)))
        ticket = f"{draw.choice(['', '', 'A/5 '])}{draw.randrange(10**6)}"
        note = f"Asked for {draw.randrange(10**4)} things,\nand got them"
        rows.append([i + 1, f"Doe{i}, Ms. J", ticket, start, zone, f"{kilometres} km", note, f"${prices[-1]:,}"])
    job = write_job(tmp_path, rows, "mse", 1)
    log = troupe("train", job, "--out", tmp_path / "out").stderr
    assert 'left out as identifiers or free text: "TripId", "Rider", "Ticket", "Note"' in log
    assert '"Zone" (3; one input for all rare ones)' in log
    answers = np.array(predict(job, tmp_path / "out", tmp_path / "t.csv"), float)
    assert np.std(answers - prices) < 0.25 * np.std(prices)


def test_a_model_is_never_scored_on_its_training_rows(tmp_path):
    draw = np.random.default_rng(0)
    rows = [[*draw.normal(size=30).round(3), draw.choice(["no", "yes"])] for _ in range(200)]
    job, out = write_job(tmp_path, rows, "cross_entropy", 2, data=""), tmp_path / "out"
    share = "data.validation_share=0.25"
    scores = train(job, out, *sets(share, "epochs=40"))["validation"]
    assert np.mean(np.array(predict(job, out, tmp_path / "t.csv")) == [row[-1] for row in rows]) > 0.8
    assert scores["accuracy"] < 0.68
    assert evaluate(job, out) == evaluate(job, out, share, "seed=7") == pytest.approx(scores)

    write_job(tmp_path, rows[:0:-1], "cross_entropy", 2, data="")
    assert evaluate(job, out, share)["accuracy"] == pytest.approx(scores["accuracy"], abs=0.03)
    warm = train(job, tmp_path / "warm", *sets(share, "seed=7", f"model.init={out}", "epochs=1"))
    assert warm["validation"]["accuracy"] < 0.68
    onward = sets(f"model.init={out}", "epochs=1")
    assert train(job, tmp_path / "silent", *onward)["validation"]["samples"] == warm["validation"]["samples"]
    assert not train(job, tmp_path / "all", *onward, *sets("data.validation_share=0")).get("validation")
    for change in ["validation_share=0.5", "split_seed=1"]:
        refused = troupe("eval", job, "--weights", out, *sets(share, f"data.{change}"), status=2)
        assert change.partition("=")[0] in refused.stderr


def test_a_populations_replay_has_its_bits(tmp_path):
    job = CASES / "index-columns/job.toml"
    population = "topology={type='population', members=3, search={optimizer.lr={min=0.01, max=0.1}}}"
    train(job, tmp_path / "all", *sets(population, "epochs=2"))
    train(tmp_path / "all/replay.toml", tmp_path / "one")
    assert model_in(tmp_path / "one") == model_in(tmp_path / "all")


def test_a_model_of_0_1_answers_scores_and_resumes_as_it_did(tmp_path):
    job, out = SAVED / "job.toml", shutil.copytree(SAVED / "run", tmp_path / "run")

    def answers_as_in(name):
        expected = np.loadtxt(SAVED / name)
        return np.array(predict(job, out, SAVED / "new.csv"), float) == pytest.approx(expected, rel=1e-5)

    assert answers_as_in("after-2-epochs.txt")
    assert evaluate(job, out) == pytest.approx(json.loads((SAVED / "eval.json").read_text()))
    train(job, out, "--resume")
    assert answers_as_in("after-4-epochs.txt")
