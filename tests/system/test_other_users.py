"""A run without TLS is its owner's alone. These tests start processes as a second, unprivileged user."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import BUILD, ENDLESS, TROUPE, Background, address_of, result_in, troupe, wait_for_nodes

NOBODY = 65534

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another user")


@pytest.fixture
def home(job):
    """The second user's copy of the command, the job and its data."""
    with tempfile.TemporaryDirectory() as name:
        for file in [TROUPE, *BUILD.glob("lib/libtroupe.so.*"), job, *job.parent.glob("*.npy")]:
            shutil.chown(shutil.copy(file, name), NOBODY)
        shutil.chown(name, NOBODY)
        yield Path(name)


@pytest.fixture
def as_other(home):
    processes = []

    def start_one(*arguments):
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        variables = {"LD_LIBRARY_PATH": str(home), "HOME": "/nonexistent"}
        command = [home / "troupe", *map(str, arguments)]
        processes.append(Background(command, cwd=home, env=variables, stdout=subprocess.DEVNULL, **user))
        return processes[-1]

    yield start_one
    for process in processes:
        process.end()


def test_another_user_can_neither_join_nor_watch_nor_reach_a_node(job, tmp_path, start, as_other):
    out = tmp_path / "out"
    coordinator = start("train", job, "--out", out, *ENDLESS, "--processes=2", "--trainers=1")
    address = address_of(coordinator)
    node = coordinator.wait_to_hear(r"node 1 \((\S+)\) joined")[1]
    wait_for_nodes(out, 2)
    for command, where in [("join", address), ("watch", address), ("join", node)]:
        # With --insecure the caller makes no check of its own, so the refusal is the run's.
        other = as_other(command, where, "--insecure")
        assert other.wait() == 2
        assert f"the caller is another user (uid {NOBODY})" in other.said()
    coordinator.wait_to_hear(f"refused a node at 127.0.0.1: the caller is another user .uid {NOBODY}")
    start("join", address, "--trainers=1")
    wait_for_nodes(out, 3)


def test_another_user_cannot_pose_as_the_coordinator(as_other):
    address = address_of(as_other("train", "job.toml", "--out=out", "--listen=127.0.0.1:0", "--nodes=2", "--insecure"))
    for command in ["join", "watch"]:
        assert f"belongs to another user (uid {NOBODY})" in troupe(command, address, status=2).stderr


def test_a_user_without_a_home_needs_no_set_up(home, as_other):
    assert as_other("train", "job.toml", "--out=out", "--processes=3", "--trainers=1").wait() == 0
    assert len(result_in(home / "out")["nodes"]) == 3


def test_users_share_a_run_by_its_certificates(home, start, as_other):
    assert as_other("certs", "tls").wait() == 0
    options = ["--trainers=1", "--tls", home / "tls"]
    first = as_other("train", "job.toml", "--out=out", "--listen=127.0.0.1:0", "--nodes=2", *options)
    assert [start("join", address_of(first), *options).wait(), first.wait()] == [0, 0]
