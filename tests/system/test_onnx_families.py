"""Networks as PyTorch's two exporters wrote them, beside onnxruntime and five steps of PyTorch's. exported/make.py
makes the files. TROUPE_EXPORTED may name a folder with more of them."""

import gzip
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_support import outputs_of, predicted, save_samples
from safetensors.numpy import load_file
from support import ROOT, sets, train, troupe

FOLDER = Path(os.environ.get("TROUPE_EXPORTED", ROOT / "tests/system/exported"))
FILES = sorted(FOLDER.glob("*.onnx*"))
# What the exporters' defaults do to these cannot be undone.
FOLDED = {
    "dynamo-plain": {"mlp", "resnet", "mobilenet", "unet", "bert", "gpt2", "vit"},
    "dynamo-optimized": {"mlp", "resnet", "mobilenet", "unet"},
    "script-plain": {"resnet", "mobilenet", "unet"},
}
JOB = """
steps = 5
batch = 6
data = { format = "npy", shuffle = false, train = { inputs = "inputs", labels = "labels.npy" } }
model = { onnx = "model.onnx", loss = "cross_entropy" }
optimizer = { type = "sgd", lr = 0.05 }
"""


def prepare(file, folder):
    family, way = file.name.split(".")[:2]
    (folder / "model.onnx").write_bytes(
        gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    )
    saved = dict(np.load(FOLDER / f"{family}.npz"))
    inputs = {name.removeprefix("inputs."): values for name, values in saved.items() if name.startswith("inputs.")}
    save_samples(folder / "inputs", inputs)
    np.save(folder / "labels.npy", saved["labels"])
    (folder / "job.toml").write_text(JOB)
    return saved, inputs, family in FOLDED.get(way, ())


def names_in(file):
    graph = onnx.load(file).graph
    return [port.name for port in [*graph.input, *graph.output]]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name.partition(".onnx")[0])
def test_it_answers_trains_and_is_exported_as_pytorch_and_onnxruntime_have_it(file, tmp_path):
    saved, inputs, is_folded = prepare(file, tmp_path)
    before = predicted(tmp_path / "model.onnx", tmp_path / "inputs")
    # In training mode, the older exporter moves the running statistics by its example.
    has_norms = any(node.op_type == "BatchNormalization" for node in onnx.load(tmp_path / "model.onnx").graph.node)
    is_moved = has_norms and ".script" in file.name and "plain" not in file.name
    if not is_moved:
        np.testing.assert_allclose(before, saved["before"].reshape(before.shape), atol=2e-5)
    troupe("export", "--weights", tmp_path / "model.onnx", "--out", tmp_path / "same.onnx")
    # onnxruntime would run a file from training mode as in training.
    for served in ["same.onnx", *(["model.onnx"] if "plain" in file.name or "dynamo" in file.name else [])]:
        np.testing.assert_allclose(outputs_of(tmp_path / served, inputs).reshape(before.shape), before, atol=2e-5)

    if is_folded:
        assert "has folded" in troupe("train", tmp_path / "job.toml", "--out", tmp_path / "no", status=2).stderr
    train(tmp_path / "job.toml", tmp_path / "run", *sets(f"model.as_exported={str(is_folded).lower()}"))
    after = predicted(tmp_path / "run", tmp_path / "inputs")
    assert np.abs(after - before).max() > 0.01
    if not is_folded and not is_moved:
        np.testing.assert_allclose(after, saved["after"].reshape(after.shape), atol=1e-4)
    if not is_folded:
        weights = load_file(tmp_path / "run/model.safetensors")
        for name in (name.removeprefix("weights.") for name in saved if name.startswith("weights.")):
            # The default exporter keeps the last name of tied weights.
            own = name if name in weights else name.replace("transformer.wte", "lm_head")
            np.testing.assert_allclose(weights[own], saved[f"weights.{name}"], atol=1e-4, err_msg=name)

    troupe("export", "--weights", tmp_path / "run", "--out", tmp_path / "trained.onnx")
    onnx.checker.check_model(tmp_path / "trained.onnx", full_check=True)
    assert names_in(tmp_path / "trained.onnx") == names_in(tmp_path / "model.onnx")
    assert onnx.load(tmp_path / "trained.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 0
    np.testing.assert_allclose(outputs_of(tmp_path / "trained.onnx", inputs).reshape(after.shape), after, atol=2e-5)
    np.testing.assert_allclose(predicted(tmp_path / "trained.onnx", tmp_path / "inputs"), after, atol=2e-5)


@pytest.mark.parametrize("name", ["bert.dynamo", "gru.script"])
def test_a_free_length_stays_free(name, tmp_path):
    saved, inputs, _ = prepare(next(FOLDER.glob(f"{name}.onnx*")), tmp_path)
    shorter = {name: values[:, :4] for name, values in inputs.items()}
    save_samples(tmp_path / "shorter", shorter)
    result = train(
        tmp_path / "job.toml",
        tmp_path / "run",
        *sets(f"data.validation={{inputs='{tmp_path}/shorter', labels='{tmp_path}/labels.npy'}}"),
    )
    troupe("export", "--weights", tmp_path / "run", "--out", tmp_path / "trained.onnx")
    expected = outputs_of(tmp_path / "trained.onnx", shorter)
    np.testing.assert_allclose(predicted(tmp_path / "run", tmp_path / "shorter"), expected, atol=2e-5)
    assert result["validation"]["accuracy"] == pytest.approx(np.mean(expected.argmax(1) == saved["labels"]))


@pytest.mark.parametrize(
    "topology",
    [
        "type='sync', portions=2",
        # Under `async`, how stale the gradients are depends on the machine's load, and so does the loss.
        "type='parameter_server', mode='sync'",
        "type='population', strategy='pbt', members=3, interval=5, search={'optimizer.lr'={min=0.05, max=0.3}}",
    ],
)
def test_only_the_topology_changes(topology, tmp_path):
    prepare(next(FOLDER.glob("bert.dynamo.onnx*")), tmp_path)
    validation = f"data.validation={{inputs='{tmp_path}/inputs', labels='{tmp_path}/labels.npy'}}"
    first = train(tmp_path / "job.toml", tmp_path / "first", *sets(validation, "steps=1"))
    result = train(
        tmp_path / "job.toml",
        tmp_path / "run",
        "--processes=2",
        *sets(validation, "steps=150", f"topology={{{topology}}}"),
    )
    assert result["validation"]["loss"] < 0.7 * first["validation"]["loss"]
