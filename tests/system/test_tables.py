"""CSV files, through the command."""

import csv

import numpy as np
import pytest
from support import model_in, sets, train, troupe


def test_the_example_predicts_its_own_labels_from_a_raw_file(jobs, tmp_path):
    job, table = jobs / "table.toml", jobs.parent / "data/parcels.csv"
    assert train(job, tmp_path / "one")["validation"]["accuracy"] > 0.93
    train(job, tmp_path / "two", "--processes=2")
    assert model_in(tmp_path / "one") == model_in(tmp_path / "two")

    rows = list(csv.DictReader(table.open(encoding="utf-8-sig"), delimiter=";"))
    with (tmp_path / "new.csv").open("w") as new:
        writer = csv.DictWriter(new, ["Service", "Kilos", "Distance"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows({name: cell.replace(",", ".") for name, cell in row.items()} for row in rows)
    predict = ["predict", job, *sets("data.train=gone.csv"), "--weights", tmp_path / "one", "--input"]
    answers = troupe(*predict, table).stdout
    assert troupe(*predict, tmp_path / "new.csv").stdout == answers
    assert np.mean(np.array(answers.splitlines()) == [row["Arrival"] for row in rows]) > 0.93


def test_eval_and_predict_refuse_a_model_that_is_not_the_trained_one(jobs, tmp_path):
    job, change = jobs / "table.toml", "--set=model.layers[1]={type='tanh'}"
    train(job, tmp_path, change)
    for command in [["eval", job], ["predict", job, "--input", jobs.parent / "data/parcels.csv"]]:
        assert "model.layers[1].type" in troupe(*command, "--weights", tmp_path, status=2).stderr
        assert not troupe(*command, "--weights", tmp_path, change).stderr


def test_a_misspelt_label_is_named(jobs, tmp_path):
    (tmp_path / "typo.csv").write_text("Parcel,Kilos,Arrival\n" + "a,1,late\nb,2,on time\nc,3,ltae\n" * 5)
    changes = sets(f"data.train={tmp_path}/typo.csv")
    refused = troupe("train", jobs / "table.toml", *changes, "--out", tmp_path / "out", status=2)
    assert '"late", "ltae", "on time"' in refused.stderr


def test_a_regression_answers_in_the_files_units(tmp_path):
    (tmp_path / "line.tsv").write_text("".join(f"{x + 2}\t{5000 + 300 * x}\n" for x in range(64)))
    (tmp_path / "new.tsv").write_text("12\n102\n")
    (tmp_path / "job.toml").write_text("""
        epochs = 100
        data = { format = "tsv", train = "line.tsv", standardize_label = true }
        model = { loss = "mse", layers = [{ type = "linear", out = 1 }] }
        optimizer = { type = "sgd", lr = 0.2 }
    """)
    train(tmp_path / "job.toml", tmp_path / "out")
    answers = troupe("predict", tmp_path / "job.toml", "--weights", tmp_path / "out", "--input", tmp_path / "new.tsv")
    assert list(map(float, answers.stdout.split())) == pytest.approx([8000, 35000], rel=1e-4)
