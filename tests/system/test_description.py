"""A saved model says what it is, and how its inputs are prepared."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from support import ROOT, model_in, sets, train, troupe

TABLE_JOB = """
epochs = 30
batch = 16
data = { format = "csv", train = "train.csv", validation_share = 0.2 }
optimizer.lr = 0.01
listeners.progress = false

[model]
loss = "cross_entropy"
layers = [{ type = "linear", out = 16 }, { type = "relu" }, { type = "linear", out = 2 }]
"""

IMAGE_JOB = """
epochs = 5
batch = 8
data = { format = "images", train = "images", validation = "images" }
model = { loss = "cross_entropy", layers = [{ type = "flatten" }, { type = "linear", out = 2 }] }
listeners.progress = false
"""


def table_job(folder, label_of):
    points = np.random.default_rng(0).normal(size=(300, 2)).round(3)
    rows = "".join(f"{x},{y},{label_of(x, y)}\n" for x, y in points)
    (folder / "train.csv").write_text("x,y,label\n" + rows)
    (folder / "job.toml").write_text(TABLE_JOB)
    return folder / "job.toml"


def predict(weights, inputs, *more, status=0):
    return troupe("predict", *more, "--weights", weights, "--input", inputs, status=status)


def raw(weights, inputs, *more):
    return np.loadtxt(predict(weights, inputs, "--raw", *more).stdout.splitlines(), ndmin=2)


def torch_twin():
    nn = torch.nn
    return nn.Sequential(nn.Flatten(), nn.Linear(72, 16), nn.ReLU(), nn.Linear(16, 3))


def torch_outputs(twin, inputs):
    return twin(torch.from_numpy(np.load(inputs))).detach().numpy()


def test_the_model_file_alone_predicts_as_pytorch_does_with_it(job, tmp_path):
    train(job, tmp_path / "run")
    troupe("export", "--weights", tmp_path / "run/checkpoints/best.ckpt", "--out", tmp_path / "best.safetensors")
    shutil.copy(tmp_path / "run/model.safetensors", tmp_path / "last.safetensors")
    shutil.rmtree(tmp_path / "run")
    job.unlink()
    twin, inputs = torch_twin(), tmp_path / "validation_x.npy"
    for file in [tmp_path / "best.safetensors", tmp_path / "last.safetensors"]:
        twin.load_state_dict(load_file(file))
        np.testing.assert_allclose(raw(file, inputs), torch_outputs(twin, inputs), atol=1e-4)


def test_eval_needs_only_the_data(job, tmp_path):
    result = train(job, tmp_path / "run")
    data = sets(
        f"data.validation.inputs={tmp_path}/validation_x.npy", f"data.validation.labels={tmp_path}/validation_y.npy"
    )
    scores = json.loads(troupe("eval", "--weights", tmp_path / "run", *data).stdout)
    assert scores == pytest.approx(result["validation"])


def test_a_job_that_contradicts_the_model_is_refused_by_key(job, tmp_path):
    run = tmp_path / "run"
    train(job, run)
    commands = [
        ["predict", job, "--weights", run, "--input", tmp_path / "validation_x.npy"],
        ["eval", job, "--weights", run],
        ["train", job, "--out", tmp_path / "more", f"--set=model.init={run}"],
    ]
    for command in commands:
        said = troupe(*command, "--set=model.layers[2].type=tanh", status=2).stderr
        assert 'model.layers[2].type is "tanh" in this job but "relu" in the saved model' in said
    assert "model.loss is mse in this job" in troupe(*commands[0], "--set=model.loss=mse", status=2).stderr


def test_a_warm_start_takes_its_layers_from_the_saved_model(job, tmp_path):
    train(job, tmp_path / "first")
    train(job, tmp_path / "named", f"--set=model.init={tmp_path}/first")
    train(job, tmp_path / "bare", f"--set=model={{init = '{tmp_path}/first'}}", "--processes=2")
    assert model_in(tmp_path / "bare") == model_in(tmp_path / "named") != model_in(tmp_path / "first")


def test_images_are_scaled_as_in_training(tmp_path):
    random = np.random.default_rng(0)
    for name in ["dark", "light"]:
        (tmp_path / "images" / name).mkdir(parents=True)
        for i in range(4):
            pixels = random.integers(100, size=(4, 4, 3)) + (150 if name == "light" else 0)
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "images" / name / f"{i}.png")
    job, run, picture = tmp_path / "job.toml", tmp_path / "run", tmp_path / "images/dark/0.png"
    job.write_text(IMAGE_JOB)
    result = train(job, run, *sets("data.mean=0.4", "data.deviation=[0.1, 0.2, 0.3]"))

    weights = load_file(run / "model.safetensors")
    scaled = ((np.asarray(Image.open(picture)) / 255 - 0.4) / [0.1, 0.2, 0.3]).transpose(2, 0, 1).ravel()
    expected = [weights["1.weight"].numpy() @ scaled + weights["1.bias"].numpy()]
    for more in [[], [job], [job, "--set=data.mean=[0.4, 0.4, 0.4]"]]:
        np.testing.assert_allclose(raw(run, picture, *more), expected, atol=1e-4)
    assert json.loads(troupe("eval", job, "--weights", run).stdout) == pytest.approx(result["validation"])
    assert "data.mean is 0.5 in this job" in predict(run, picture, job, "--set=data.mean=0.5", status=2).stderr

    # Every process of a warm start, and of its resume, scales them so.
    warm = [f"--set=model.init={run}", "--set=topology.portions=2"]
    train(job, tmp_path / "told", *warm, *sets("data.mean=0.4", "data.deviation=[0.1, 0.2, 0.3]"))
    train(job, tmp_path / "untold", *warm, "--processes=2", "--set=epochs=2")
    shutil.rmtree(run)
    train(job, tmp_path / "untold", *warm, "--processes=2", "--resume")
    assert model_in(tmp_path / "untold") == model_in(tmp_path / "told")


@pytest.mark.parametrize("name", ["sparse_linear", "click", "table", "perceptron"])
def test_each_example_predicts_from_its_model_alone(jobs, tmp_path, name):
    job = jobs / f"{name}.toml"
    train(job, tmp_path / "run", "--set=steps=40")
    line = next(line for line in job.read_text().splitlines() if line.startswith("train"))
    inputs = jobs / line.split('"')[1]
    alone = predict(tmp_path / "run", inputs, "--raw").stdout
    assert alone == predict(tmp_path / "run", inputs, "--raw", job).stdout
    assert len(set(alone.splitlines())) > 1


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "_orig_mod.module.", "module._orig_mod."])
def test_weights_from_pytorch_work_with_a_job_under_any_wrapper(job, tmp_path, prefix):
    twin, file, inputs = torch_twin(), tmp_path / "torch.safetensors", tmp_path / "validation_x.npy"
    save_file({prefix + name: tensor for name, tensor in twin.state_dict().items()}, file)
    np.testing.assert_allclose(raw(file, inputs, job), torch_outputs(twin, inputs), atol=1e-4)
    train(job, tmp_path / "run", *sets(f"model.init={file}", "model.fresh=['3.*']", "model.frozen=['1.*']"))
    assert torch.equal(load_file(tmp_path / "run/model.safetensors")["1.weight"], twin[1].weight)
    assert "job" in predict(file, inputs, status=2).stderr


def test_another_prefix_is_pointed_out(job, tmp_path):
    save_file({f"net.{name}": each for name, each in torch_twin().state_dict().items()}, tmp_path / "w.safetensors")
    assert '"net.1.weight"' in troupe("eval", job, "--weights", tmp_path / "w.safetensors", status=2).stderr


def test_export_refuses_a_name_that_says_another_format(job, tmp_path):
    train(job, tmp_path / "run", "--set=steps=1")
    for name in ["m.onnx.gz", "m.PT", "m.pt", "m.bin", "m.safetensors.gz"]:
        said = troupe("export", "--weights", tmp_path / "run", "--out", tmp_path / name, status=2).stderr
        assert "safetensors" in said
        assert not (tmp_path / name).exists()


def test_a_resume_needs_no_init_file(job, tmp_path):
    train(job, tmp_path / "first")
    init = f"--set=model.init={tmp_path}/first/model.safetensors"
    train(job, tmp_path / "calm", init)
    train(job, tmp_path / "run", init, "--set=steps=5")
    shutil.rmtree(tmp_path / "first")
    train(job, tmp_path / "run", init, "--resume", "--set=steps=9")
    train(job, tmp_path / "run", init, "--resume")
    assert model_in(tmp_path / "run") == model_in(tmp_path / "calm")


def test_large_labels_are_learnt_and_scored_in_their_own_units(tmp_path):
    job = table_job(tmp_path, lambda x, y: round(180000 + 40000 * x - 10000 * y))
    regression = sets("model.loss=mse", "model.layers[2].out=1", "data.validation_share=0")
    result = train(job, tmp_path / "run", *regression, f"--set=data.validation={tmp_path}/train.csv")
    prices = np.loadtxt(tmp_path / "train.csv", delimiter=",", skiprows=1)[:, 2]
    answers = np.loadtxt(predict(tmp_path / "run", tmp_path / "train.csv").stdout.splitlines())
    error = np.mean((answers - prices) ** 2)
    assert error**0.5 < 2000
    assert result["validation"]["loss"] == pytest.approx(error, rel=1e-2)
    assert error / 10 < result["evaluations"][-1]["train_loss"] < error * 10


def test_a_replay_trains_on_the_same_side_of_the_split(tmp_path):
    job = table_job(tmp_path, lambda x, y: "in" if x * y > 0 else "out")
    train(job, tmp_path / "all", *sets("epochs=2", "topology={type='population', strategy='restarts', members=4}"))
    train(tmp_path / "all/replay.toml", tmp_path / "one")
    assert model_in(tmp_path / "one") == model_in(tmp_path / "all")


def test_a_class_stays_text_in_a_spreadsheet(tmp_path):
    train(table_job(tmp_path, lambda x, _: "=1+1" if x > 0 else "plain"), tmp_path / "run")
    assert set(predict(tmp_path / "run", tmp_path / "train.csv").stdout.split()) == {"'=1+1", "plain"}


def test_inspect_shows_the_description(job, tmp_path):
    train(job, tmp_path / "run", "--set=steps=1")
    shown = json.loads(troupe("inspect", tmp_path / "run/model.safetensors", "--json").stdout)["description"]
    types = [node["type"] for node in shown["model"]["architecture"]["network"]["nodes"]]
    assert types == ["input", "flatten", "linear", "relu", "linear"]
    assert shown["data"]["format"] == "npy"
    assert "relu" in troupe("inspect", tmp_path / "run/model.safetensors").stdout


def test_a_run_of_release_0_1_answers_and_goes_on_as_it_would_have(tmp_path):
    saved = ROOT / "tests/system/saved_by_0_1/batch_norm"
    job = saved / "job.toml"
    answers = predict(saved / "model.safetensors", saved / "x.npy", job).stdout.split()
    np.testing.assert_allclose(np.array(answers, dtype=float), np.loadtxt(saved / "answers.txt"), atol=1e-6)

    (tmp_path / "checkpoints").mkdir()
    shutil.copy(saved / "step-00000001.ckpt", tmp_path / "checkpoints")
    train(job, tmp_path, "--resume", "--set=steps=2")
    train(job, tmp_path, "--resume", "--processes=2")
    ours = load_file(tmp_path / "model.safetensors")
    for name, tensor in load_file(saved / "model.safetensors").items():
        np.testing.assert_allclose(ours[name], tensor, atol=1e-4)
