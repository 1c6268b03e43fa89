"""A container's CPU quota, from files that the test makes and shows to the command in a mount namespace."""

import os

import pytest

pytestmark = [
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a mount namespace"),
    pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="a quota cannot lower one core"),
]


@pytest.mark.parametrize(
    ("quota", "trainers"), [(50_000, "1 trainer"), (100_000, "1 trainer"), (150_000, "2 trainers")]
)
def test_the_default_trainers_keep_to_the_quota(job, tmp_path, start, quota, trainers):
    (tmp_path / "cgroup").write_text("0::/\n")
    (tmp_path / "mountinfo").write_text(f"30 25 0:26 / {tmp_path} rw - cgroup2 cgroup2 rw\n")
    (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
    script = 'for name in cgroup mountinfo; do mount --bind $name /proc/$$/$name || exit; done; exec "$@"'
    process = start("train", job, "--out=out", under=["unshare", "--mount", "sh", "-c", script, "sh"], cwd=tmp_path)
    assert f"with {trainers} on 1 node" in process.said()
