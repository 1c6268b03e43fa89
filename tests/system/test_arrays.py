"""Files of arrays that hold numbers which are not finite."""

import struct

import numpy as np
import pytest
from support import troupe


@pytest.mark.parametrize(
    ("value", "dtype", "order", "cause"),
    [(np.nan, "f4", "C", "NaN"), (-np.inf, "f2", "F", "infinite"), (1e39, ">f8", "C", "infinite, or too large")],
)
def test_a_bad_input_is_refused_with_its_place(job, tmp_path, value, dtype, order, cause):
    inputs = np.load(tmp_path / "validation_x.npy").astype(dtype, order=order)
    inputs[5, 0, 0, 2] = value
    np.save(tmp_path / "validation_x.npy", inputs)
    said = troupe("train", job, "--out", tmp_path / "out", status=2).stderr
    assert f"validation_x.npy: number 2 of sample 5, counted from 0, is {cause}" in said


def test_a_bad_label_in_an_idx_file_is_refused(job, tmp_path):
    for name, values in [("x.idx", [1, 2]), ("y.idx", [0, np.nan])]:
        (tmp_path / name).write_bytes(struct.pack(">HBBI2f", 0, 0x0D, 1, 2, *values))
    job.write_text(
        """epochs = 1
        data = { format = "idx", train = { inputs = "x.idx", labels = "y.idx" } }
        model = { loss = "mse", layers = [{ type = "linear", out = 1 }] }"""
    )
    assert "y.idx: number 0 of sample 1" in troupe("train", job, "--out", tmp_path / "out", status=2).stderr
