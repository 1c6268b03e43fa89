import numpy as np
import onnxruntime
from support import troupe

TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}


def save_samples(folder, inputs):
    folder.mkdir()
    for name, values in inputs.items():
        np.save(folder / f"{name}.npy", values)


def predicted(weights, inputs, *arguments):
    lines = troupe("predict", "--raw", "--weights", weights, "--input", inputs, *arguments).stdout.splitlines()
    return np.array([line.split() for line in lines], np.float32)


def outputs_of(file, inputs):
    """onnxruntime's first output, in batches of the file's own size."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(file, options)
    ports = session.get_inputs()
    count = len(inputs[ports[0].name])
    batch = ports[0].shape[0] if isinstance(ports[0].shape[0], int) else count
    feeds = [
        {port.name: inputs[port.name][first : first + batch].astype(TYPES[port.type]) for port in ports}
        for first in range(0, count, batch)
    ]
    return np.concatenate([session.run(None, feed)[0] for feed in feeds])
