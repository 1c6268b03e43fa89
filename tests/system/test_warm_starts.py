"""A run from saved weights keeps the meaning of whatever it keeps of them."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import sets, train, troupe

KINDS = ["cat", "dog", "eel"]
CHAIN = '[{type="linear",out=16},{type="relu"},{type="linear",out=3}]'
BRANCHES = (
    '[{type="linear",out=8,name="a"},{type="linear",out=8,name="b",from="input"},'
    '{type="concat",from=["a","b"]},{type="relu"},{type="linear",out=3}]'
)


def write_job(folder, layers=CHAIN, loss="cross_entropy", data='format = "csv", train = "t.csv"'):
    (folder / "job.toml").write_text(
        f"epochs = 30\nbatch = 16\noptimizer.lr = 0.02\nlisteners.progress = false\n"
        f'data = {{ {data} }}\nmodel = {{ loss = "{loss}", layers = {layers} }}\n'
    )
    return folder / "job.toml"


def write_pets(file, kinds=KINDS, columns=("a", "b", "kind", "leak", "site")):
    random = np.random.default_rng(0)
    rows = []
    for i in range(240):
        kind = kinds[i % len(kinds)]
        place = 3 * KINDS.index(kind)
        cells = {"a": place + random.normal(0, 0.3), "b": 50 - place + random.normal(0, 0.3), "kind": kind}
        cells |= {"leak": place, "site": random.choice(["north", "south", "west"]), "extra": random.normal()}
        rows.append(",".join(str(cells[column]) for column in columns))
    file.write_text("\n".join([",".join(columns), *rows]))
    return file


def answers(weights, inputs, *more):
    return troupe("predict", *more, "--weights", weights, "--input", inputs).stdout.split()


def test_a_job_that_names_only_its_files_takes_the_format_and_the_split(tmp_path):
    write_pets(tmp_path / "t.csv", columns=("a", "b", "kind"))
    first = train(write_job(tmp_path), tmp_path / "first", *sets("data.validation_share=0.3", "data.split_seed=7"))
    (tmp_path / "bare.toml").write_text('epochs = 30\ndata.train = "t.csv"\nmodel.init = "first"\n')
    second = train(tmp_path / "bare.toml", tmp_path / "second")
    assert (second["samples"], second["validation"]["samples"]) == (first["samples"], first["validation"]["samples"])


def test_a_fresh_first_layer_keeps_the_label_the_classes_and_what_is_ignored(tmp_path):
    job, pets = write_job(tmp_path), write_pets(tmp_path / "t.csv")
    train(job, tmp_path / "first", *sets("data.label=kind", "data.ignore=['leak']"))
    fewer = write_pets(tmp_path / "more.csv", KINDS[1:], ("extra", "a", "b", "kind", "leak", "site"))
    warm = sets(f"model.init={tmp_path}/first", "model.fresh=['0.*']", f"data.train={fewer}")
    said = troupe("train", job, "--out", tmp_path / "second", *warm).stderr
    assert 'numbers: "extra", "a", "b"\n' in said
    shown = json.loads(troupe("inspect", tmp_path / "second", "--json").stdout)
    assert shown["description"]["classes"] == KINDS
    assert answers(tmp_path / "second", fewer)[:4] == ["dog", "eel", "dog", "eel"]
    assert (
        "model.loss"
        in troupe("train", job, "--out", tmp_path / "x", *warm, "--set=model.loss=logistic", status=2).stderr
    )
    assert answers(tmp_path / "first", pets)[:3] == KINDS


@pytest.mark.parametrize(("layers", "fresh"), [(BRANCHES, "a.bias"), (BRANCHES, "a.*"), (CHAIN, "2.bias")])
def test_a_kept_matrix_keeps_the_order_of_its_inputs_and_classes(tmp_path, layers, fresh):
    job = write_job(tmp_path, layers)
    write_pets(tmp_path / "t.csv", columns=("a", "b", "kind"))
    train(job, tmp_path / "first")
    swapped = write_pets(tmp_path / "more.csv", KINDS[1:], ("b", "a", "kind"))
    warm = sets(f"model.init={tmp_path}/first", f"model.fresh=['{fresh}']", f"data.train={swapped}", "steps=1")
    train(job, tmp_path / "second", *warm)
    before, after = (
        json.loads(troupe("inspect", tmp_path / run, "--json").stdout)["description"] for run in ["first", "second"]
    )
    assert after["classes"] == before["classes"]
    assert (
        "standardize"
        in troupe("train", job, "--out", tmp_path / "x", *warm, "--set=data.standardize=false", status=2).stderr
    )


def line(folder):
    """y = 1000 + 500 a, as a table and as arrays."""
    a = np.random.default_rng(0).normal(size=200).round(3)
    a = (a - a.mean()) / a.std()
    np.savetxt(folder / "t.csv", np.c_[a, 1000 + 500 * a], delimiter=",", header="a,y", comments="", fmt="%.6f")
    np.save(folder / "x.npy", a[:, None].astype(np.float32))
    np.save(folder / "y.npy", np.round(1000 + 500 * a).astype(np.int64))
    return 1000 + 500 * a


FORMATS = {
    "t.csv": 'format = "csv", train = "t.csv", validation = "t.csv"',
    "x.npy": 'format = "npy", train = { inputs = "x.npy", labels = "y.npy" }, '
    'validation = { inputs = "x.npy", labels = "y.npy" }',
}


@pytest.mark.parametrize("inputs", FORMATS)
def test_large_labels_keep_their_scale_through_resumes_and_warm_starts(tmp_path, inputs):
    labels, job = line(tmp_path), write_job(tmp_path, '[{type="linear",out=1}]', "mse", FORMATS[inputs])
    train(job, tmp_path / "first", "--set=epochs=2")
    result = train(job, tmp_path / "first", "--resume", "--processes=2")
    assert json.loads(troupe("eval", job, "--weights", tmp_path / "first").stdout) == pytest.approx(
        result["validation"]
    )
    train(job, tmp_path / "second", *sets(f"model.init={tmp_path}/first", "steps=1", "optimizer.lr=1e-6"))
    for run in ["first", "second"]:
        np.testing.assert_allclose(np.array(answers(tmp_path / run, tmp_path / inputs), float), labels, atol=10)
    train(job, tmp_path / "plain", "--set=data.standardize_label=false", "--set=steps=1")
    assert answers(tmp_path / "plain", tmp_path / inputs) == answers(tmp_path / "plain", tmp_path / inputs, "--raw")


@pytest.mark.parametrize("inputs", FORMATS)
@pytest.mark.parametrize(("weight", "bias"), [(500, 1000), (1, 0)])
def test_weights_from_pytorch_show_which_units_they_learnt(tmp_path, inputs, weight, bias):
    labels, job = line(tmp_path), write_job(tmp_path, '[{type="linear",out=1}]', "mse", FORMATS[inputs])
    file = tmp_path / "torch.safetensors"
    save_file({"0.weight": torch.full([1, 1], float(weight)), "0.bias": torch.full([1], float(bias))}, file)
    train(job, tmp_path / "run", *sets(f"model.init={file}", "steps=1", "optimizer.lr=1e-6"), "--processes=2")
    np.testing.assert_allclose(np.array(answers(tmp_path / "run", tmp_path / inputs), float), labels, atol=2)
    assert load_file(tmp_path / "run/model.safetensors")["0.weight"].item() == pytest.approx(weight, abs=0.01)
    if inputs == "t.csv":
        np.testing.assert_allclose(np.array(answers(file, tmp_path / inputs, job), float), labels, atol=2)


def test_a_format_that_scales_inputs_otherwise_is_refused(job, tmp_path):
    train(job, tmp_path / "run", "--set=steps=1")
    said = troupe("eval", job, "--weights", tmp_path / "run", "--set=data.format=idx", status=2).stderr
    assert "data.format is idx in this job but npy in the saved model" in said


def test_a_model_with_tables_is_scored_with_no_job(jobs, tmp_path):
    result = train(jobs / "click.toml", tmp_path / "run", "--set=steps=20", "--set=listeners.early_stopping=false")
    line = next(line for line in (jobs / "click.toml").read_text().splitlines() if line.startswith("validation"))
    file = jobs / line.split('"')[1]
    scores = json.loads(troupe("eval", "--weights", tmp_path / "run", f"--set=data.validation={file}").stdout)
    assert scores == pytest.approx(result["validation"])
