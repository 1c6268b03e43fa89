"""Exports each family in several ways, and saves what PyTorch makes of it in five steps.

python make.py FOLDER [--every-way] [FAMILY...]
"""

import copy
import gzip
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from families import FAMILIES

BATCH, STEPS, RATE = 6, 5, 0.05
IN_TRAINING = {"dynamo": False, "training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
# The first two are the calls in docs/onnx.md. The "plain" ones have the exporters' defaults, and a fixed batch.
WAYS = {
    "dynamo": {"dynamo": True, "optimize": False},
    "script": IN_TRAINING | {"opset_version": 17},
    "dynamo-plain": {"dynamo": True},
    "script-plain": {"dynamo": False},
}
MORE_WAYS = {
    "dynamo-23": {"dynamo": True, "optimize": False, "opset_version": 23},
    "dynamo-optimized": {"dynamo": True},
    "script-11": IN_TRAINING | {"opset_version": 11},
    "script-14": IN_TRAINING | {"opset_version": 14, "do_constant_folding": True},
    "script-20": IN_TRAINING | {"opset_version": 20},
}


def export(model, family, path, way, options):
    example = family.inputs(2)
    free = {0: "batch", 1: "length"} if family.is_sequence else {0: "batch"}
    if not way.endswith("plain"):
        shapes = {"dynamic_shapes": [free] * len(example), "dynamic_axes": dict.fromkeys(example, free)}
        key = "dynamic_shapes" if options["dynamo"] else "dynamic_axes"
        options = options | {key: shapes[key]}
    model = copy.deepcopy(model).train(not way.endswith("plain"))
    torch.onnx.export(model, tuple(example.values()), path, input_names=list(example), external_data=False, **options)
    file = onnx.load(path)
    for node in [*file.graph.node, *(node for function in file.functions for node in function.node)]:
        # They name the files of the machine that exported.
        kept = [each for each in node.metadata_props if not each.key.endswith(("stack_trace", "fx_node"))]
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
    path.unlink()
    path.with_suffix(".onnx.gz").write_bytes(gzip.compress(file.SerializeToString(), mtime=0))


def train(model, family):
    inputs = family.inputs(BATCH * STEPS)
    labels = torch.randint(3, (BATCH * STEPS, *family.labels))
    if family.labels:
        labels[torch.rand(labels.shape) < 0.3] = -100
    saved = {f"inputs.{name}": values.numpy() for name, values in inputs.items()} | {"labels": labels.numpy()}
    saved["before"] = model.eval()(*inputs.values()).detach().numpy()
    optimizer = torch.optim.SGD(model.train().parameters(), RATE)
    for rows in torch.arange(BATCH * STEPS).split(BATCH):
        outputs = model(*(values[rows] for values in inputs.values()))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(outputs.mT if outputs.dim() == 3 else outputs, labels[rows]).backward()
        optimizer.step()
    saved["after"] = model.eval()(*inputs.values()).detach().numpy()
    return saved | {f"weights.{name}": values.detach().numpy() for name, values in model.named_parameters()}


if __name__ == "__main__":
    folder, names = Path(sys.argv[1]), [word for word in sys.argv[2:] if word in FAMILIES]
    for name in names or FAMILIES:
        torch.manual_seed(0)
        model = FAMILIES[name].build()
        for way, options in (WAYS | (MORE_WAYS if "--every-way" in sys.argv else {})).items():
            try:
                export(model, FAMILIES[name], folder / f"{name}.{way}.onnx", way, options)
            except Exception as error:
                print(f"PyTorch cannot export {name} as {way}: {str(error)[:300]}")
        torch.manual_seed(1)
        np.savez_compressed(folder / f"{name}.npz", **train(model, FAMILIES[name]))
