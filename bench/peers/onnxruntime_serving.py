"""Workload `serving` in onnxruntime, on one thread. Prints one JSON line, in microseconds.

python onnxruntime_serving.py make FOLDER         writes the models, and a batch of inputs for each case
python onnxruntime_serving.py MODEL INPUTS CALLS
"""

import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime


def make(folder: Path) -> None:
    import torch
    import torchvision
    from huggingface_hub import hf_hub_download
    from torch import nn

    mlp = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
    for name, model, shape in [("mlp", mlp, (128,)), ("resnet18", torchvision.models.resnet18(), (3, 224, 224))]:
        options = {"input_names": ["input"], "dynamic_shapes": [{0: "batch"}], "external_data": False, "verbose": False}
        torch.onnx.export(model.eval(), (torch.randn(2, *shape),), folder / f"{name}.onnx", **options)
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx")
    random = np.random.default_rng(0)
    tokens = random.integers(1000, 30000, (1, 32))
    cases = {
        "mlp-1": {"input": random.normal(size=(1, 128)).astype(np.float32)},
        "mlp-256": {"input": random.normal(size=(256, 128)).astype(np.float32)},
        "resnet18-1": {"input": random.normal(size=(1, 3, 224, 224)).astype(np.float32)},
        "minilm-1": {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens},
    }
    for case, inputs in cases.items():
        (folder / case).mkdir()
        for name, values in inputs.items():
            np.save(folder / case / f"{name}.npy", values)


def serve(model: str, inputs: Path, calls: int) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    feed = {file.stem: np.load(file) for file in inputs.iterdir()}
    # With bound inputs and outputs, Python adds the least to a call.
    binding = session.io_binding()
    for name, values in feed.items():
        binding.bind_cpu_input(name, values)
    output = onnxruntime.OrtValue.ortvalue_from_numpy(session.run(None, feed)[0])
    binding.bind_ortvalue_output(session.get_outputs()[0].name, output)
    times = []
    for _ in range(calls):
        began = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append(1e6 * (time.perf_counter() - began))
    times.sort()
    print(json.dumps({"median": times[calls // 2], "p99": times[calls * 99 // 100]}))


if __name__ == "__main__":
    make(Path(sys.argv[2])) if sys.argv[1] == "make" else serve(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
