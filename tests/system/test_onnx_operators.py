"""ONNX's own node tests, through `troupe predict`. Each one's whole input becomes a single sample."""

import re
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx_support import outputs_of
from support import ROOT, TROUPE

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
MANUAL = (ROOT / "docs/onnx.md").read_text()
SUPPORTED = set(re.findall(r"\w+", re.search(r"## Operators\n\n(.*?)\n\n", MANUAL, re.DOTALL)[1]))
# The inputs that may depend on the data, where not all may. The others are sizes and settings, and become constants.
FIRST_ONLY = (
    """BatchNormalization CastLike Clip Conv ConvTranspose CumSum Dropout Expand Pad Reshape Resize Slice Split
SplitToSequence Squeeze Tile Trilu Unsqueeze""".split()
    + [name for name in SUPPORTED if name.startswith("Reduce")]
)
DATA = dict.fromkeys(FIRST_ONLY, {0}) | dict.fromkeys(["ConstantOfShape", "If", "Range"], set())
DATA |= dict.fromkeys(["GRU", "LSTM", "RNN"], {0, 4, 5, 6}) | {"ScatterND": {0, 2}}
# Here onnxruntime and PyTorch differ from ONNX's reference.
DISPUTED = {f"test_resize_downsample_scales_{mode}_align_corners" for mode in ["linear", "cubic"]}
PLAIN = {getattr(TensorProto, name) for name in ["FLOAT", "DOUBLE", "INT32", "INT64", "BOOL"]}


def arrays_of(case, kind):
    files = sorted((case / "test_data_set_0").glob(f"{kind}_*.pb"), key=lambda file: int(file.stem.split("_")[1]))
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def as_one_sample(model, inputs, folder):
    node, opset = model.graph.node[0], max(model.opset_import[0].version, 7)
    nodes, ports = [], []

    def constant(name, values):
        nodes.append(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(values)))

    for port, values in zip(model.graph.input, inputs, strict=True):
        place = [*node.input, port.name].index(port.name)
        if place not in DATA.get(node.op_type, {place}) or values.size == 0 or not np.all(np.abs(values) < 2**24):
            constant(port.name, values)
            continue
        np.save(folder / f"given_{port.name}.npy", values[None])
        ports.append(
            helper.make_tensor_value_info(f"given_{port.name}", port.type.tensor_type.elem_type, [1, *values.shape])
        )
        constant(f"{port.name}_shape", np.array(values.shape, np.int64))
        nodes.append(helper.make_node("Reshape", [f"given_{port.name}", f"{port.name}_shape"], [port.name]))
    if not ports:
        np.save(folder / "unused.npy", np.zeros((1, 1), np.float32))
        ports.append(helper.make_tensor_value_info("unused", TensorProto.FLOAT, [1, 1]))
    nodes.append(node)
    # The shapes are compared too.
    parts = []
    for port in model.graph.output:
        nodes.append(helper.make_node("Shape", [port.name], [f"{port.name}_sizes"]))
        for name in [port.name, f"{port.name}_sizes"]:
            nodes.append(helper.make_node("Cast", [name], [f"{name}_real"], to=TensorProto.FLOAT))
            nodes.append(helper.make_node("Flatten", [f"{name}_real"], [f"{name}_row"], axis=0))
            parts.append(f"{name}_row")
    nodes.append(helper.make_node("Concat", parts, ["all"], axis=1))
    graph = helper.make_graph(nodes, "case", ports, [helper.make_tensor_value_info("all", TensorProto.FLOAT, None)])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=model.ir_version),
        folder / "model.onnx",
    )


def outcome_of(case, folder):
    model = onnx.load(case / "model.onnx")
    nodes = model.graph.node
    if len(nodes) != 1 or nodes[0].op_type not in SUPPORTED or nodes[0].domain:
        return None
    if any(port.type.tensor_type.elem_type not in PLAIN for port in [*model.graph.input, *model.graph.output]):
        return nodes[0].op_type, "other types", ""
    folder.mkdir()
    as_one_sample(model, arrays_of(case, "input"), folder)
    command = [TROUPE, "predict", "--raw", "--weights", folder / "model.onnx", "--input", folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if done.returncode == 2 and re.search("not supported|empty tensor", done.stderr):
        return nodes[0].op_type, "refused", f"{case.name}: {done.stderr}"
    if nodes[0].op_type == "Dropout" and case.name.startswith("test_training") and "zero_ratio" not in case.name:
        return nodes[0].op_type, "random", ""
    expected = np.concatenate([np.append(each.astype(float), each.shape) for each in arrays_of(case, "output")])
    found = np.array(done.stdout.split(), float)
    if found.shape == expected.shape and np.allclose(found, expected, rtol=1e-3, atol=1e-5, equal_nan=True):
        return nodes[0].op_type, "passed", ""
    if case.name in DISPUTED:
        inputs = {file.stem: np.load(file) for file in folder.glob("*.npy")}
        np.testing.assert_allclose(found, outputs_of(folder / "model.onnx", inputs)[0], rtol=1e-5)
        return nodes[0].op_type, "disputed", ""
    return nodes[0].op_type, "failed", f"{case.name}: {done.returncode} {done.stderr} {found[:8]} for {expected[:8]}"


def test_each_passes_or_is_refused_as_the_manual_counts(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        outcomes = list(
            filter(None, pool.map(lambda case: outcome_of(case, tmp_path / case.name), sorted(CASES.iterdir())))
        )
    print(*(detail for _, _, detail in outcomes if detail), sep="\n")
    assert [detail for _, kind, detail in outcomes if kind == "failed"] == []
    # These two have only tests whose ports are sequences, or none of a single node.
    assert SUPPORTED - {operator for operator, kind, _ in outcomes if kind == "passed"} == {
        "SequenceAt",
        "SplitToSequence",
    }
    counts = Counter(kind for _, kind, _ in outcomes)
    said = re.search(
        r"(\d+) pass.*?(\d+) are refused.*?In (\d+), .*?(\d+) that have .*?(\d+) that draw", MANUAL, re.DOTALL
    ).groups()
    assert [counts[kind] for kind in ["passed", "refused", "disputed", "other types", "random"]] == list(map(int, said))
