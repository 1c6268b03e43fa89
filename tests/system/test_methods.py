"""A host's own topology, and federated training, on real processes."""

import os
import signal
import subprocess

import numpy as np
import pytest
from support import (
    BUILD,
    ROOT,
    address_of,
    children_of,
    events_in,
    latest_step_event,
    model_in,
    result_in,
    sets,
    troupe,
    wait_for_nodes,
    wait_until,
)

MEDIAN = "topology={type='median',replicas=3,period=4,liars=1}"


@pytest.fixture(scope="module")
def median(tmp_path_factory):
    """The example, built against the installed headers and library alone."""
    prefix = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True, capture_output=True)
    source = ROOT / "examples/median.cpp"
    assert len(source.read_text().splitlines()) < 80
    linking = [f"-L{prefix}/lib", "-ltroupe", f"-Wl,-rpath,{prefix}/lib"]
    subprocess.run(
        ["c++", "-std=c++20", "-O1", f"-I{prefix}/include", source, "-o", prefix / "median", *linking], check=True
    )
    return prefix / "median"


def launched(median, job, out, *changes, processes=3):
    return ["launch", f"--processes={processes}", "--", median, job, out, MEDIAN, "listeners.progress=false", *changes]


def accuracy_in(printed):
    return float(printed.rpartition("accuracy ")[2])


def test_the_median_learns_although_one_replica_sends_nonsense(median, job, tmp_path):
    assert accuracy_in(troupe(*launched(median, job, tmp_path / "three", "epochs=8")).stdout) > 0.9
    assert (tmp_path / "three/report.html").exists()
    troupe(*launched(median, job, tmp_path / "one", "epochs=8", processes=1))
    assert model_in(tmp_path / "one") == model_in(tmp_path / "three")
    # So the nonsense is real: a majority of liars spoils the model.
    spoilt = troupe(*launched(median, job, tmp_path / "two", "topology.liars=2"))
    assert accuracy_in(spoilt.stdout) < 0.6


def test_the_median_survives_a_kill(median, job, tmp_path, start):
    out = tmp_path / "out"
    launcher = start(*launched(median, job, out, "epochs=1500"))
    wait_for_nodes(out, 3)
    os.kill(max(children_of(launcher)), signal.SIGKILL)
    wait_until(lambda: latest_step_event(out)["nodes"] == 2)
    launcher.wait()
    assert events_in(out)[-1]["stop"]["reason"] == "finished"
    troupe(*launched(median, job, tmp_path / "calm", "epochs=1500", processes=1))
    assert model_in(out) == model_in(tmp_path / "calm")


def test_the_median_stops_on_nan_and_stops_early(median, job, tmp_path):
    diverging = launched(median, job, tmp_path / "nan", "optimizer={type='sgd',lr=1e30}")
    assert "gave a non-finite" in troupe(*diverging, status=1).stderr
    patient = launched(median, job, tmp_path / "early", "epochs=1000", "listeners.early_stopping.patience=2")
    assert "did not improve for 2 evaluations" in troupe(*patient).stdout


def test_the_median_resumes_to_the_same_bits(median, job, tmp_path):
    troupe(*launched(median, job, tmp_path / "whole", "epochs=4"))
    for epochs in [2, 4]:
        troupe(*launched(median, job, tmp_path / "halves", f"epochs={epochs}"))
    assert [event["step"] for event in events_in(tmp_path / "halves") if event["event"] == "start"] == [0, 32]
    assert model_in(tmp_path / "halves") == model_in(tmp_path / "whole")


FEDERATED = """
epochs = 10
batch = 16
[data]
format = "npy"
local = true
train = { inputs = "x.npy", labels = "y.npy" }
validation = { inputs = "../x.npy", labels = "../y.npy" }
[model]
loss = "cross_entropy"
layers = [{ type = "linear", out = 16 }, { type = "relu" }, { type = "linear", out = 4 }]
[optimizer]
lr = 0.01
[topology]
type = "local_sgd"
period = 5
"""


def save_points(folder, classes, count):
    """Points around a centre for each class."""
    random = np.random.default_rng(count)
    labels = random.choice(classes, size=count)
    folder.mkdir(exist_ok=True)
    np.save(folder / "x.npy", (4 * np.eye(4)[labels] + random.normal(size=(count, 4))).astype(np.float32))
    np.save(folder / "y.npy", labels)


def test_two_nodes_with_two_classes_each_learn_all_four(tmp_path, start):
    save_points(tmp_path, [0, 1, 2, 3], 1000)
    save_points(tmp_path / "first", [0, 1], 600)
    save_points(tmp_path / "second", [2, 3], 400)
    (tmp_path / "first/job.toml").write_text(FEDERATED)
    out = tmp_path / "out"
    leader = start("train", tmp_path / "first/job.toml", "--out", out, "--listen=127.0.0.1:0", "--nodes=2")
    own = sets(f"data.train.inputs={tmp_path}/second/x.npy", f"data.train.labels={tmp_path}/second/y.npy")
    troupe("join", address_of(leader), *own)
    assert leader.wait() == 0
    assert result_in(out)["samples"] == 10 * 1000
    assert result_in(out)["validation"]["accuracy"] > 0.97


def test_local_csv_files_are_coded_by_the_validation_file(tmp_path, start):
    for name, classes, count in [("all", [0, 1, 2, 3], 1000), ("first", [0, 1], 600), ("second", [2, 3], 400)]:
        save_points(tmp_path / name, classes, count)
        rows = zip(np.load(tmp_path / name / "x.npy"), np.load(tmp_path / name / "y.npy"), strict=True)
        lines = [",".join([*map(str, 100 + point), "nesw"[label]]) for point, label in rows]
        (tmp_path / f"{name}.csv").write_text("\n".join(["a,b,c,d,label", *lines]))
    (tmp_path / "job.toml").write_text(FEDERATED)
    data = "data={format='csv',label='label',local=true,train='first.csv'%s}".replace("first", f"{tmp_path}/first")
    out = tmp_path / "out"
    refused = troupe("train", tmp_path / "job.toml", "--out", out, *sets(data % ""), status=2)
    assert "data.local needs data.validation" in refused.stderr
    shared = sets(data % f",validation='{tmp_path}/all.csv'")
    leader = start("train", tmp_path / "job.toml", *shared, "--out", out, "--listen=127.0.0.1:0", "--nodes=2")
    troupe("join", address_of(leader), *sets(f"data.train={tmp_path}/second.csv"))
    assert leader.wait() == 0
    assert result_in(out)["samples"] == 10 * 1000
    assert result_in(out)["validation"]["accuracy"] > 0.97
