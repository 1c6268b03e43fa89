"""Signals, and output that nobody reads."""

import fcntl
import os
import signal
import subprocess

import pytest
from support import (
    ENDLESS,
    TROUPE,
    address_of,
    latest_step_event,
    model_in,
    result_in,
    train,
    wait_for_nodes,
    wait_until,
)

PLACEMENTS = {
    "alone": (1, ["train"]),
    "processes": (2, ["train", "--processes=2"]),
    "launch": (2, ["launch", "--processes=2", "--", TROUPE, "train"]),
}


def assert_saved(out):
    result = result_in(out)
    assert result["stop"]["reason"] == "cancelled"
    assert (out / "checkpoints" / f"step-{result['steps']:08}.ckpt").exists()
    assert model_in(out)


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_that_also_ends_the_reader_of_the_output_saves_all(job, tmp_path, start, placement, how):
    out = tmp_path / "out"
    nodes, command = PLACEMENTS[placement]
    process = start(
        *command, job, "--out", out, *ENDLESS, "--trainers=1", stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    wait_for_nodes(out, nodes)
    process.stdout.close()
    os.killpg(process.pid, how)
    assert process.wait() == 130
    assert_saved(out)


def test_a_hosts_program_gets_sigterm_for_the_launchers_sighup(start):
    program = "trap 'exit 5' TERM; echo ready >&2; while :; do sleep 0.05; done"
    launcher = start("launch", "--processes=1", "--", "sh", "-c", program)
    launcher.wait_to_hear("ready")
    os.killpg(launcher.pid, signal.SIGHUP)
    assert launcher.wait() == 5


def test_sighup_makes_a_node_leave_but_not_one_under_nohup(job, tmp_path, start):
    out = tmp_path / "out"
    options = {"under": ["nohup"], "stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    coordinator = start("train", job, "--out", out, *ENDLESS, "--listen=127.0.0.1:0", "--nodes=2", **options)
    node = start("join", address_of(coordinator))
    wait_for_nodes(out, 2)
    for process in [coordinator, node]:
        process.send_signal(signal.SIGHUP)
    assert node.wait() == 130
    assert "this node left the run" in node.said()
    since = latest_step_event(out)["elapsed_seconds"]
    wait_until(lambda: latest_step_event(out)["elapsed_seconds"] > since + 0.5)
    assert coordinator.poll() is None


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_closed_streams_cost_nothing(job, tmp_path, placement):
    train(job, tmp_path / "calm")
    reading, writing = os.pipe()
    os.close(reading)
    for name, closing in [("closed", "<&- >&- 2>&-"), ("unread", "")]:
        command = ["sh", "-c", f'exec "$@" {closing}', "sh", TROUPE, *PLACEMENTS[placement][1], job]
        subprocess.run([*command, "--out", tmp_path / name], stdout=writing, stderr=writing, check=True, timeout=300)
        assert model_in(tmp_path / name) == model_in(tmp_path / "calm")
        assert result_in(tmp_path / name)["steps"] == latest_step_event(tmp_path / name)["step"] == 48
    os.close(writing)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_while_data_is_read_leaves_nothing_in_the_way(job, tmp_path, start, how):
    with (tmp_path / "train_y.npy").open("r+b") as labels:
        # A lease holds up whoever opens the file. Its holder is told by a signal, here one that does nothing.
        fcntl.fcntl(labels, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(labels, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        process = start("train", job, "--out", tmp_path / "out")
        wait_until(lambda: fcntl.fcntl(labels, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
        process.send_signal(how)
        assert process.wait() == (-how if how == signal.SIGKILL else 130)
    assert train(job, tmp_path / "out")["steps"] == 48
