"""Runs that span real processes."""

import os
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import (
    BUILD,
    address_of,
    children_of,
    has_ended,
    model_in,
    result_in,
    sets,
    step_in,
    train,
    troupe,
    wait_until,
)

FAULTY_HOST = BUILD / "bin" / "faulty_host"


def test_listen_and_join(job, tmp_path, start):
    train(job, tmp_path / "alone")
    coordinator = start("train", job, "--out", tmp_path / "out", "--listen=127.0.0.1:0", "--nodes=3", "--trainers=1")
    address = address_of(coordinator)
    other_data = f"--set=data.train.inputs={tmp_path}/other.npy"
    np.save(tmp_path / "other.npy", np.load(tmp_path / "train_x.npy") + 1)
    assert "data.train is 500 samples" in troupe("join", address, other_data, status=2).stderr
    nodes = [coordinator, start("join", address, "--trainers=2"), start("join", address, cwd="/")]
    assert [node.wait() for node in nodes] == [0, 0, 0]
    assert model_in(tmp_path / "out") == model_in(tmp_path / "alone")


def test_launch_runs_a_host_as_a_cluster():
    example = BUILD / "bin" / "example_first"
    alone = subprocess.check_output([example], text=True)
    assert sorted(troupe("launch", "--processes=3", "--", example).stdout.splitlines()) == sorted(
        alone.splitlines() * 3
    )


def test_a_sample_that_overflows_in_another_process_gives_status_3(job, tmp_path):
    inputs = np.load(tmp_path / "train_x.npy")
    inputs[4 * 32 - 1] = np.finfo(np.float32).max
    np.save(tmp_path / "train_x.npy", inputs)
    result = train(job, tmp_path / "out", "--processes=2", "--trainers=1", "--set=data.shuffle=false", status=3)
    assert (result["stop"]["reason"], result["stop"]["actor"], result["stop"]["step"]) == ("non_finite", "trainer 1", 4)
    train(job, tmp_path / "before", *sets("data.shuffle=false", "steps=3"))
    assert model_in(tmp_path / "out") == model_in(tmp_path / "before")


@pytest.mark.parametrize("fault", ["nan_loss", "infinite_loss", "nan_gradient"])
def test_a_hosts_non_finite_value_in_another_process(job, tmp_path, fault):
    troupe("launch", "--processes=2", "--", FAULTY_HOST, fault, tmp_path, status=3)
    assert result_in(tmp_path)["stop"]["detail"] == f"trainer 1 gave a non-finite {fault.split('_')[1]} in step 5"
    weights = load_file(tmp_path / "model.safetensors")["w"]
    assert np.isfinite(weights).all()
    assert weights[0] == pytest.approx(4 * 0.5, abs=1e-4)


def test_a_decimal_comma_locale_and_a_dying_peer_change_nothing(job, tmp_path):
    subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE.UTF-8"], check=True)
    job.write_text(
        "seed = 1234567\nsteps = 8\n" + job.read_text() + "[schedule]\ntype = 'inverse_time'\ngamma = 0.25\n"
    )
    command = ["launch", "--processes=2", "--", FAULTY_HOST, "die", tmp_path, "de_DE.UTF-8"]
    done = troupe(*command, env=os.environ | {"LOCPATH": str(tmp_path)})
    assert "the host lives" in done.stdout
    assert result_in(tmp_path)["steps"] == 8
    assert '"loss":0.25,"lr":0.4,' in (tmp_path / "metrics.jsonl").read_text()
    assert "gamma = 0.25" in (tmp_path / "text.toml").read_text()
    assert "seed = 1234567" in (tmp_path / "text.toml").read_text()


def test_killing_the_command_leaves_no_process(job, tmp_path, start):
    process = start("train", job, "--out", tmp_path / "out", "--processes=3", "--set=epochs=1000000000")
    wait_until(lambda: step_in(tmp_path / "out") > 0)
    children = children_of(process)
    assert len(children) == 2
    process.kill()
    wait_until(lambda: all(map(has_ended, children)))
