"""The troupe command, in one process."""

import gzip
import json
import os
import pty
import resource
import signal

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import events_in, model_in, result_in, sets, step_in, train, troupe, wait_until

ENDLESS = sets("epochs=1000000000")


def test_help_version_and_bad_arguments(job):
    for command in ["train", "join", "launch", "certs", "eval", "predict", "inspect"]:
        assert command in troupe("--help").stdout
        assert "Usage" in troupe(command, "--help").stdout
    assert troupe("--version").stdout.startswith("troupe 0.")
    out = job.parent / "out"
    for arguments, cause in [
        ([], "Usage"),
        (["evaluate", job], 'there is no command "evaluate"'),
        (["train", job], "--out"),
        (["train", "absent.toml", "--out", out], "absent.toml: No such file"),
        (["train", job, "--out", out, "--trainers=-1"], "--trainers"),
        (["train", job, "--out", out, "--trainers=0"], "needs a trainer"),
        (["train", job, "--out", out, "--device=tpu"], "is not cpu, cuda, or a list"),
        (["train", job, "--out", out, "--set=optimiser.lr=1"], "did you mean optimizer?"),
        (["train", job, "--out", out, "--set=listeners.early_stopping.metric=auc"], '"auc" is not reported'),
        (["train", job, "--out", out, "--set=model.layers[3].out=2"], "the label 2 is not a class from 0 to 1"),
        (["join", "nowhere"], "HOST:PORT"),
        (["train", job, "--out", out, "--listen=0.0.0.0:0"], "needs TLS"),
        (["train", job, "--out", out, "--hosts", job, "--insecure"], "job.toml:2: expected [user@]host"),
        (["launch", "--processes=2", "--", "/no/such/program"], "cannot run /no/such/program"),
    ]:
        assert cause in troupe(*arguments, status=2).stderr
        assert not out.exists(), arguments


def test_a_folder_is_never_overwritten(job, tmp_path, start):
    out = tmp_path / "out"
    train(job, out)
    before = {path: path.read_bytes() for path in out.rglob("*.*")}
    assert "already holds a run" in troupe("train", job, "--out", out, status=2).stderr
    assert "batch is 16" in troupe("train", job, "--out", out, "--resume", "--set=batch=16", status=2).stderr
    assert {path: path.read_bytes() for path in out.rglob("*.*")} == before

    start("train", job, "--out", out, "--resume", *ENDLESS)
    wait_until(lambda: step_in(out) > 48)
    assert "still going" in troupe("train", job, "--out", out, "--resume", status=2).stderr


@pytest.mark.parametrize("placement", ["--trainers=2", "--processes=2"])
def test_ctrl_c_saves_and_the_resumed_run_ends_in_the_same_bits(job, tmp_path, start, placement):
    out = tmp_path / "out"
    process = start("train", job, "--out", out, *ENDLESS, placement)
    wait_until(lambda: step_in(out) > 20)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 130
    stopped = result_in(out)
    assert stopped["stop"]["reason"] == "cancelled"
    assert json.loads(troupe("inspect", out, "--json").stdout)["step"] == stopped["steps"]

    # The data may move.
    (tmp_path / "moved.npy").write_bytes((tmp_path / "train_x.npy").read_bytes())
    limit = [*ENDLESS, f"--set=steps={stopped['steps'] + 50}"]
    resumed = train(job, out, "--resume", *limit, f"--set=data.train.inputs={tmp_path}/moved.npy")
    assert resumed["evaluations"] == train(job, tmp_path / "calm", *limit)["evaluations"]
    assert model_in(out) == model_in(tmp_path / "calm")


def test_a_damaged_checkpoint_and_a_full_disk_are_named(job, tmp_path):
    out = tmp_path / "out"
    train(job, out)
    latest = out / "checkpoints" / "step-00000048.ckpt"
    good = latest.read_bytes()

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) // 2,) * 2)

    changes = sets("epochs=4", "listeners.checkpoint.keep=1", "listeners.metrics_log=false")
    assert (
        "File too large"
        in troupe("train", job, "--out", out, "--resume", *changes, status=1, preexec_fn=small_files).stderr
    )
    assert latest.read_bytes() == good
    assert not list(out.rglob("*.partial"))

    latest.write_bytes(good[:-9] + b"x" + good[-8:])
    assert "checksum does not match" in troupe("train", job, "--out", out, "--resume", status=2).stderr


def test_early_stopping_and_starting_from_the_best(job, tmp_path):
    test = f'data.test={{inputs="{tmp_path}/validation_x.npy",labels="{tmp_path}/validation_y.npy"}}'
    result = train(
        job, tmp_path / "a", *ENDLESS, *sets("listeners.early_stopping={metric='accuracy',patience=2}", test)
    )
    assert result["stop"]["reason"] == "early_stopping"
    assert result["validation"]["accuracy"] == max(each["accuracy"] for each in result["evaluations"])
    assert result["test"] == result["validation"]
    train(job, tmp_path / "b", *sets(f"model.init={tmp_path}/a/checkpoints/best.ckpt", "steps=0"))
    assert model_in(tmp_path / "b") == model_in(tmp_path / "a")


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(job, tmp_path, start):
    plain = troupe("train", job, "--out", tmp_path / "a").stderr
    assert "step 48/48" in plain and "samples/s" in plain and "left" in plain and "\x1b" not in plain
    terminal, other_end = pty.openpty()
    assert start("train", job, "--out", tmp_path / "b", stderr=other_end).wait() == 0
    shown = b""
    while b"finished" not in shown:
        shown += os.read(terminal, 4096)
    assert b"\r\x1b[K[####################] step 48/48" in shown


def test_the_log_has_every_event(job, tmp_path):
    result = train(job, tmp_path / "out", "--set=validation.every_steps=20")
    events = events_in(tmp_path / "out")
    assert [event["step"] for event in events if event["event"] == "step"] == list(range(1, 49))
    validations = [event for event in events if event["event"] == "validation"]
    assert [event["step"] for event in validations] == [20, 40, 48]
    assert validations[-1]["accuracy"] == result["validation"]["accuracy"]


def test_inspect_counts_the_same_parameters_everywhere(job, tmp_path):
    layers = '--set=model.layers=[{type="batch_norm"},{type="flatten"},{type="linear",out=3}]'
    train(job, tmp_path / "out", layers)
    for path in [[job, layers], [tmp_path / "out/model.safetensors"], [tmp_path / "out/checkpoints/best.ckpt"]]:
        assert json.loads(troupe("inspect", *path, "--json").stdout)["parameters"] == 2 * 2 + 72 * 3 + 3
    assert "job with 1219 parameters" in troupe("inspect", job).stdout


def test_predict_reads_every_plain_npy_and_weights_of_any_precision(job, tmp_path):
    values = np.arange(24).reshape(4, 2, 3)
    weights = {"1.weight": np.eye(6, dtype=np.float16), "1.bias": np.zeros(6, np.float64)}
    save_file(weights, tmp_path / "w", metadata={"format": "pt"})
    changes = sets('model.layers=[{type="flatten"},{type="linear",out=6}]', "model.loss=mse")
    file = tmp_path / "x.npy"

    def predict(status=0):
        return troupe("predict", job, *changes, "--weights", tmp_path / "w", "--input", file, status=status)

    for dtype in ["u1", "i1", "<i2", ">u2", "<i4", ">i8", "<u8", "<f2", "<f4", ">f4", "<f8", "?"]:
        for order in "CF":
            array = np.array(values, dtype, order=order)
            np.save(file, array)
            assert np.array_equal(np.loadtxt(predict().stdout.splitlines()), array.reshape(4, 6)), (dtype, order)
    file.write_bytes(gzip.compress(file.read_bytes()))
    assert len(predict().stdout.splitlines()) == 4
    np.save(file, np.array(["text"]))
    assert "dtype <U4" in predict(status=2).stderr


def test_a_logistic_loss_reports_auc_and_predicts_probabilities(job, tmp_path):
    for labels in tmp_path.glob("*_y.npy"):
        np.save(labels, np.load(labels) == 0)
    changes = sets("model.loss=logistic", "model.layers[3].out=1", "optimizer.lr=0.001")
    result = train(job, tmp_path / "out", *changes)
    weights = tmp_path / "out/model.safetensors"
    printed = troupe("predict", job, *changes, "--weights", weights, "--input", tmp_path / "validation_x.npy").stdout
    scores, labels = np.array(printed.split(), float), np.load(tmp_path / "validation_y.npy")
    assert result["validation"]["auc"] == pytest.approx((scores[labels, None] > scores[~labels]).mean(), abs=1e-3)
    assert result["validation"]["accuracy"] == pytest.approx(((scores > 0.5) == labels).mean())
    assert all(np.isfinite(tensor).all() for tensor in load_file(weights).values())
