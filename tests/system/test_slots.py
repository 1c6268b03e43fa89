"""Keys and slots: what a line means, in training and afterwards."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import sets, train, troupe

SAVED = Path(__file__).parent / "saved_by_0_1/slots"
JOB = """
epochs = 8
batch = 32
model = { preset = "sparse_linear" }
optimizer = { type = "adam", lr = 0.03 }
topology = { type = "parameter_server", mode = "sync" }

[data]
format = "slot_values"
train = "lines.txt"
validation = "lines.txt"
slots = ["click", "user", "ad"]
label = "click"
"""


def job_on(folder, lines):
    (folder / "lines.txt").write_text("\n".join(lines) + "\n")
    (folder / "job.toml").write_text(JOB)
    return folder / "job.toml"


def pairs():
    return np.random.default_rng(0).integers(1, 11, (400, 2))


@pytest.fixture
def comparison(tmp_path):
    return job_on(tmp_path, [f"click:{int(user > ad)} user:{user} ad:{ad}" for user, ad in pairs()])


def predicted(job, weights, inputs):
    return np.array(troupe("predict", job, "--weights", weights, "--input", inputs).stdout.split(), float)


def exported(out):
    troupe("export", "--weights", out, "--out", out / "all.safetensors")
    return load_file(out / "all.safetensors")


def rows_of(tensors, table, slot):
    ids = tensors[f"{table}.keys"].view(np.uint64) ^ np.uint64(zlib.crc32(slot.encode()) << 32)
    own = ids < 2**32
    return dict(zip(ids[own].tolist(), tensors[f"{table}.rows"][own, 0].tolist(), strict=True))


@pytest.mark.parametrize("preset", ["sparse_linear", "click"])
def test_equal_keys_in_two_slots_are_two_features(comparison, tmp_path, preset):
    result = train(comparison, tmp_path / "out", f"--set=model.preset={preset}")
    assert result["validation"]["auc"] > 0.99
    table = "weight" if preset == "sparse_linear" else "embedding"
    tensors = exported(tmp_path / "out")
    assert len(tensors[f"{table}.keys"]) == 20
    assert sorted(rows_of(tensors, table, "user")) == sorted(rows_of(tensors, table, "ad")) == list(range(1, 11))


def test_slots_may_share_their_rows(comparison, tmp_path):
    result = train(comparison, tmp_path / "out", '--set=model.shared_slots=["user", "ad"]')
    assert result["validation"]["auc"] < 0.65
    assert sorted(exported(tmp_path / "out")["weight.keys"]) == list(range(1, 11))
    assert json.loads(troupe("eval", comparison, "--weights", tmp_path / "out").stdout) == result["validation"]


def test_an_export_that_lost_its_notes_keeps_its_meaning(comparison, tmp_path):
    train(comparison, tmp_path / "out")
    tensors = exported(tmp_path / "out")
    save_file(tensors, tmp_path / "bare.safetensors")
    users, ads = rows_of(tensors, "weight", "user"), rows_of(tensors, "weight", "ad")
    logits = np.array([users[user] + ads[ad] for user, ad in pairs()]) + tensors["output.bias"]
    found = predicted(comparison, tmp_path / "bare.safetensors", tmp_path / "lines.txt")
    np.testing.assert_allclose(found, 1 / (1 + np.exp(-logits)), atol=1e-5)


@pytest.mark.parametrize("preset", ["sparse_linear", "click"])
def test_a_slot_named_weight_is_an_input(tmp_path, preset):
    job = job_on(tmp_path, [f"click:{int(kilos > 5)} weight:{kilos / 10} ad:{ad}" for kilos, ad in pairs()])
    changes = sets(f"model.preset={preset}", 'data.slots=["click", "weight", "ad"]', "data.dense.weight=1")
    assert train(job, tmp_path / "out", *changes)["validation"]["auc"] > 0.95


def test_a_key_names_the_weight(tmp_path):
    job = job_on(tmp_path, ["click:1 ad:1 shows:3", "click:0 ad:1 shows:1"])
    changes = sets('data.slots=["click", "ad", "shows"]', "data.weight=shows", "epochs=200")
    loss = train(job, tmp_path / "out", *changes)["validation"]["loss"]
    assert loss == pytest.approx(-0.75 * np.log(0.75) - 0.25 * np.log(0.25), abs=1e-4)


@pytest.mark.parametrize(
    "lines", ["click:1 User:3 ad:4", "click:1 uid:3 ad:4", "click:1 user:3 ad:4\nclick:0 usr:3 ad:4"]
)
def test_a_misspelt_slot_is_refused_in_validation_and_prediction(comparison, tmp_path, lines):
    (tmp_path / "later.txt").write_text(lines)
    train(comparison, tmp_path / "out", "--set=steps=1")
    for command in [
        ["train", "--out", tmp_path / "other", f"--set=data.validation={tmp_path}/later.txt"],
        ["predict", "--weights", tmp_path / "out", "--input", tmp_path / "later.txt"],
    ]:
        assert '"user"' in troupe(command[0], comparison, *command[1:], status=2).stderr


def test_what_training_passed_over_is_passed_over_later_and_a_blank_line_gets_an_answer(tmp_path):
    job = job_on(tmp_path, [f"log:9 click:{int(user > ad)} user:{user} ad:{ad}" for user, ad in pairs()])
    train(job, tmp_path / "out", "--set=epochs=1")
    (tmp_path / "later.txt").write_text("log:5 user:10\n\nuser:1\n\n")
    high, empty, low = predicted(job, tmp_path / "out", tmp_path / "later.txt")
    assert high > empty > low


def test_lines_with_the_value_first_train_the_same_model(tmp_path):
    changes = sets('data.slots=["1", "2", "3", "4"]', "data.label='1'", "epochs=1")
    models = []
    for line in ["1:{} 2:{} 3:{}", "{}:1 {}:2 {}:3 0:4"]:
        job = job_on(tmp_path, [line.format(int(user > ad), user, ad) for user, ad in pairs()])
        train(job, out := tmp_path / f"out{len(models)}", *changes)
        (tmp_path / "later.txt").write_text("3:2 2:3\n" if models else "2:3 3:2\n")
        answer = troupe("predict", job, *changes, "--weights", out, "--input", tmp_path / "later.txt").stdout
        models.append((sorted(exported(out)["weight.rows"].ravel()), answer))
    assert models[0] == models[1]


@pytest.mark.parametrize("mode", ["sync", "async", "bounded", "geo", "elastic"])
def test_row_adagrad_takes_paddles_step_for_rare_and_common_keys(tmp_path, mode):
    job = job_on(tmp_path, ["click:1 user:1 ad:1"] + ["click:0 user:2"] * 127)
    changes = sets("epochs=1", "batch=128", f"topology.mode={mode}", "tables.weight.optimizer.type=row_adagrad")
    train(job, tmp_path / "out", "--trainers=1", *changes)
    # Each sighting's gradient is sigmoid(0) less the label. The elastic centre moves half of the way.
    step = 0.05 * 0.5 * (0.5 if mode == "elastic" else 1)
    assert rows_of(exported(tmp_path / "out"), "weight", "user") == pytest.approx({1: step, 2: -step})


@pytest.mark.parametrize("name", ["click", "linear"])
def test_a_model_of_the_first_release_keeps_its_meaning(tmp_path, name):
    """It had one row for a key in any slot, trained key 0, and took the slot "weight" for the sample's weight."""
    job, inputs = SAVED / f"{name}.toml", SAVED / "lines.txt"
    answers = np.loadtxt(SAVED / f"{name}-after-4.txt")
    np.testing.assert_allclose(predicted(job, SAVED / name, inputs), answers, atol=1e-6)

    start = SAVED / name
    for again in [tmp_path / "once", tmp_path / "twice"]:
        train(job, again, *sets(f"model.init={start}", "steps=1", "schedule.warmup.steps=1"))
        np.testing.assert_allclose(predicted(job, start := again, inputs), answers, atol=1e-6)

    shutil.copytree(SAVED / name, tmp_path / "resumed")
    for steps in [6, 8]:
        train(job, tmp_path / "resumed", "--resume", f"--set=steps={steps}")
    answers = np.loadtxt(SAVED / f"{name}-after-8.txt")
    np.testing.assert_allclose(predicted(job, tmp_path / "resumed", inputs), answers, atol=1e-6)


@pytest.mark.parametrize("preset", ["sparse_linear", "click"])
def test_a_model_predicts_without_its_job(comparison, tmp_path, preset):
    change = f"--set=model.preset={preset}"
    train(comparison, tmp_path / "out", change, "--set=epochs=1")
    arguments = ["--weights", tmp_path / "out", "--input", tmp_path / "lines.txt"]
    assert troupe("predict", *arguments).stdout == troupe("predict", comparison, change, *arguments).stdout
