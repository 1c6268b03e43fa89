"""Files that are made by hand: what is refused, and what is not trained."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_support import outputs_of, predicted
from safetensors.numpy import load_file
from support import sets, train, troupe

RANDOM = np.random.default_rng(0)
INPUTS = RANDOM.normal(size=(12, 4)).astype(np.float32)
MATRIX = RANDOM.normal(size=(4, 4))


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), [output], **attributes)


@pytest.fixture
def make(tmp_path):
    """Writes a job for a model from "x" to "y", each with four numbers."""

    def make_job(nodes, tensors, outputs=("y",), **options):
        arrays = {
            name: np.asarray(each, np.int64 if name.startswith("i_") else np.float32) for name, each in tensors.items()
        }
        ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 4]) for name in ["x", *outputs]]
        stored = [numpy_helper.from_array(each, name) for name, each in arrays.items()]
        graph = helper.make_graph(nodes, "model", ports[:1], ports[1:], stored)
        (tmp_path / "model").mkdir(exist_ok=True)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, tmp_path / "model/m.onnx", **options)
        np.save(tmp_path / "x.npy", INPUTS)
        np.save(tmp_path / "y.npy", INPUTS.argmax(1))
        (tmp_path / "job.toml").write_text("""
            steps = 3
            data = { format = "npy", train = { inputs = "x.npy", labels = "y.npy" } }
            model = { onnx = "model/m.onnx", loss = "cross_entropy" }
            optimizer = { type = "adamw", lr = 0.1, weight_decay = 0.1 }""")
        return tmp_path / "job.toml"

    return make_job


def refusal(job, *changes):
    return troupe("train", job, "--out", job.parent / "no", *sets(*changes), status=2).stderr


def trained_in(job):
    return [each["name"] for each in json.loads(troupe("inspect", job, "--json").stdout)["tensors"] if each["trained"]]


def test_all_missing_operators_are_in_one_message(make):
    nodes = [
        node("Det", "x", "a"),
        node("Fancy", "a", "b", domain="my.own"),
        node("Acosh", "b", "y"),
        node("Tan", "x", "z"),
    ]
    assert "3 operators that Troupe lacks: Acosh, Det, my.own.Fancy\n" in refusal(make(nodes, {}, ["y", "z"]))


def test_samples_that_depend_on_each_other_are_refused(make):
    nodes = [node("ReduceMean", "x", "mean", axes=[0]), node("Sub", "x mean", "a"), node("MatMul", "a w", "y")]
    assert "depends on the other samples" in refusal(make(nodes, {"w": np.zeros((4, 4))}))


def test_a_last_softmax_is_not_applied_twice(make):
    job = make([node("MatMul", "x w", "a"), node("Softmax", "a", "y")], {"w": MATRIX})
    assert "it ends in a softmax" in refusal(job)


def test_constants_and_other_outputs_weights_are_not_trained(make, tmp_path):
    nodes = [
        node("Sub", "x mean", "a"),
        node("Mul", "w mask", "masked"),
        node("MatMul", "a masked", "b"),
        node("Mul", "b half", "y"),
        node("MatMul", "b other", "c"),
        node("Tan", "c", "z"),
    ]
    tensors = {"mean": [1, 2, 3, 4], "w": MATRIX, "mask": np.tril(np.ones((4, 4))), "half": 0.5, "other": MATRIX / 9}
    job = make(nodes, tensors, ["y", "z"])
    assert trained_in(job) == ["w"]
    train(job, tmp_path / "run")
    troupe("export", "--weights", tmp_path / "run", "--out", tmp_path / "out.onnx")
    weights = load_file(tmp_path / "run/model.safetensors")
    expected = (INPUTS - tensors["mean"]) @ (weights["w"] * tensors["mask"]) / 2
    np.testing.assert_allclose(outputs_of(tmp_path / "out.onnx", {"x": INPUTS}), expected, atol=1e-5)
    np.testing.assert_allclose(weights["other"], MATRIX / 9, rtol=1e-6)
    assert [port.name for port in onnx.load(tmp_path / "out.onnx").graph.output] == ["y", "z"]


def made_from(call, made):
    """As PyTorch's default exporter records it."""
    made.metadata_props.add(
        key="pkg.torch.onnx.fx_node", value=f"call_function[target=torch.ops.aten.{call}, kwargs = {{}})"
    )
    return made


def test_a_detach_stops_the_gradient(make, tmp_path):
    detach = made_from("detach.default](args = (%a,)", node("Identity", "a", "b"))
    job = make([node("MatMul", "x w", "a"), detach, node("Add", "a b", "y")], {"w": MATRIX})
    train(job, tmp_path / "run", *sets("steps=1", "optimizer={type='sgd', lr=1}"))
    odds = np.exp(2 * INPUTS @ MATRIX)
    slopes = odds / odds.sum(1, keepdims=True) - np.eye(4)[INPUTS.argmax(1)]
    expected = MATRIX - INPUTS.T @ slopes / len(INPUTS)
    np.testing.assert_allclose(load_file(tmp_path / "run/model.safetensors")["w"], expected, atol=1e-5)


def test_a_recorded_padding_row_is_not_trained(make, tmp_path):
    lookup = made_from("embedding.default](args = (%w, %a, 1)", node("Gather", "w a", "b"))
    nodes = [node("ArgMax", "x", "a", axis=1, keepdims=0), lookup, node("Identity", "b", "y")]
    train(make(nodes, {"w": MATRIX}), tmp_path / "run", "--set=optimizer.weight_decay=0")
    is_kept = np.isclose(load_file(tmp_path / "run/model.safetensors")["w"], MATRIX).all(1)
    assert is_kept.tolist() == [row == 1 or row not in INPUTS.argmax(1) for row in range(4)]


def test_a_scalar_is_trained_on_request(make, tmp_path):
    job = make([node("Mul", "x warmth", "a"), node("MatMul", "a w", "y")], {"warmth": 2, "w": MATRIX})
    assert 'no tensor that matches "heat"' in refusal(job, 'model.trained=["heat"]')
    train(job, tmp_path / "run", '--set=model.trained=["warm*"]')
    assert abs(load_file(tmp_path / "run/model.safetensors")["warmth"] - 2) > 0.1


def test_gains_that_may_have_been_merged_are_refused_and_a_shared_layer_is_not(make):
    norms = [
        node("LayerNormalization", "x ones", "a"),
        node("MatMul", "a w", "b"),
        node("LayerNormalization", "b ones", "y"),
    ]
    assert "an optimizer may have merged them: ones" in refusal(make(norms, {"ones": np.ones(4), "w": MATRIX}))
    twice = [node("Gemm", "x w b", "a"), node("Gemm", "a w b", "y")]
    job = make(twice, {"w": MATRIX, "b": np.zeros(4)})
    assert train(job, job.parent / "run")["steps"] == 3


def test_tensors_are_frozen_one_by_one_and_a_head_follows(make, tmp_path):
    nodes = [
        node("Gemm", "x w b", "a"),
        node("BatchNormalization", "a bn.weight bn.bias bn.running_mean bn.running_var", "y"),
    ]
    tensors = {
        "w": MATRIX,
        "b": MATRIX[0],
        "bn.weight": MATRIX[1],
        "bn.bias": MATRIX[2],
        "bn.running_mean": MATRIX[3],
        "bn.running_var": np.ones(4),
    }
    changes = ['model.frozen=["w", "bn.*"]', 'model.layers=[{type="relu"}, {type="linear", out=5}]']
    train(make(nodes, tensors), tmp_path / "run", *sets(*changes))
    weights = load_file(tmp_path / "run/model.safetensors")
    assert [name for name, values in tensors.items() if not np.allclose(weights[name], values)] == ["b"]
    troupe("export", "--weights", tmp_path / "run", "--out", tmp_path / "out.onnx")
    np.testing.assert_allclose(
        outputs_of(tmp_path / "out.onnx", {"x": INPUTS}), predicted(tmp_path / "run", tmp_path / "x.npy"), atol=1e-5
    )


def test_a_regression_keeps_its_units(make, tmp_path):
    job = make([node("MatMul", "x w", "y")], {"w": 1000 * MATRIX})
    np.save(tmp_path / "y.npy", INPUTS @ (1000 * MATRIX))
    train(job, tmp_path / "run", "--set=model.loss=mse", "--set=optimizer.weight_decay=0")
    np.testing.assert_allclose(predicted(tmp_path / "run", tmp_path / "x.npy"), INPUTS @ (1000 * MATRIX), atol=5)


def test_external_weights_must_lie_in_the_models_folder(make, tmp_path):
    job = make(
        [node("MatMul", "x w", "y")], {"w": MATRIX}, save_as_external_data=True, location="m.data", size_threshold=0
    )
    np.testing.assert_allclose(predicted(tmp_path / "model/m.onnx", tmp_path / "x.npy"), INPUTS @ MATRIX, atol=1e-5)
    (tmp_path / "model/m.data").rename(tmp_path / "m.data")
    (tmp_path / "model/link").symlink_to(tmp_path / "m.data")
    (tmp_path / "model/short").write_bytes(bytes(63))
    model = onnx.load(tmp_path / "model/m.onnx", load_external_data=False)
    causes = dict.fromkeys(["../m.data", str(tmp_path / "m.data"), "link"], "outside its own folder")
    for location, cause in (causes | {"short": "too short", "absent": "No such file"}).items():
        model.graph.initializer[0].external_data[0].value = location
        (tmp_path / "model/m.onnx").write_bytes(model.SerializeToString())
        assert cause in refusal(job)


def test_a_damaged_or_huge_file_is_refused(make, tmp_path):
    huge = [
        node("Range", "i_zero i_many i_one", "a"),
        node("Cast", "a", "b", to=1),
        node("ReduceSum", "b", "c"),
        node("Add", "x c", "y"),
    ]
    assert "a constant of 1000000000 numbers" in refusal(make(huge, {"i_zero": 0, "i_many": 10**9, "i_one": 1}))
    job = make([node("MatMul", "x w", "y")], {"w": MATRIX})
    file = tmp_path / "model/m.onnx"
    file.write_bytes(file.read_bytes()[:-40])
    assert "damaged or cut short" in refusal(job)
    with file.open("wb") as sparse:
        sparse.truncate(3 << 30)
    assert "larger than the 2 GiB" in refusal(job)


def test_integers_that_a_float_cannot_hold_are_refused(make, tmp_path):
    job = make(
        [node("Mod", "x i_seven", "a"), node("Cast", "a", "b", to=1), node("MatMul", "b w", "y")],
        {"i_seven": 7, "w": MATRIX},
    )
    model = onnx.load(tmp_path / "model/m.onnx")
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.INT64
    onnx.save(model, tmp_path / "model/m.onnx")
    np.save(tmp_path / "x.npy", np.full((12, 4), 2**24 + 1))
    assert "must have whole numbers between" in refusal(job)


def test_an_exported_regression_answers_in_its_labels_units(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
    np.save(tmp_path / "x.npy", inputs)
    np.save(tmp_path / "y.npy", 5000 + 300 * inputs[:, :1])
    (tmp_path / "job.toml").write_text("""
        steps = 200
        data = { format = "npy", train = { inputs = "x.npy", labels = "y.npy" } }
        model = { loss = "mse", layers = [{ type = "linear", out = 1 }] }
        optimizer = { type = "sgd", lr = 0.1 }
    """)
    troupe("train", tmp_path / "job.toml", "--out", tmp_path / "run")
    troupe("export", "--weights", tmp_path / "run", "--out", tmp_path / "out.onnx")
    for answers in (
        outputs_of(tmp_path / "out.onnx", {"input": inputs}),
        predicted(tmp_path / "out.onnx", tmp_path / "x.npy"),
    ):
        np.testing.assert_allclose(answers.ravel(), 5000 + 300 * inputs[:, 0], rtol=1e-5)
