"""Launches that share a machine, ranks that die early, and the ssh command."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from support import ENDLESS, TROUPE, Background, address_of, model_in, result_in, train, troupe, wait_for_nodes

# As `ip link set lo up`, which not every machine has.
HOLD_LOOPBACK_UP = """
import fcntl, signal, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
print("up", file=sys.stderr, flush=True)
signal.pause()
"""


@pytest.fixture
def network():
    """What to put before a command so that it has a loopback, and so ports, of this test's own."""
    if os.geteuid() != 0:
        pytest.skip("only root can make a network namespace")
    holder = Background(["unshare", "--net", sys.executable, "-c", HOLD_LOOPBACK_UP])
    holder.wait_to_hear("up\n")
    yield ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
    holder.end()


def slurm(launch, rank):
    sizes = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NUM_NODES": 1}
    return {"SLURM_JOB_ID": 120005, "SLURM_STEP_ID": launch, "SLURM_PROCID": rank} | sizes


def open_mpi(launch, rank):
    sizes = {"OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_LOCAL_SIZE": 2}
    return {"PMIX_NAMESPACE": f"prterun-host-{launch}@1", "OMPI_COMM_WORLD_RANK": rank} | sizes


def torchrun(launch, rank):
    store = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}
    return {"TORCHELASTIC_RUN_ID": launch, "RANK": rank, "WORLD_SIZE": 2} | store


@pytest.fixture
def start_rank(job, tmp_path, start, network):
    def start_one(launcher, launch, rank, *arguments, **more):
        variables = {name: str(value) for name, value in (launcher(launch, rank) | more).items()}
        command = ["train", job, "--out", tmp_path / str(launch), "--trainers=1", *arguments]
        return start(*command, under=network, env=os.environ | variables)

    return start_one


@pytest.mark.parametrize("launcher", [slurm, open_mpi, torchrun])
def test_two_launches_of_one_job_with_one_port_are_separate_runs(tmp_path, start_rank, launcher):
    first = start_rank(launcher, 0, 0)
    address = address_of(first)
    stray = start_rank(launcher, 1, 1)
    stray.wait_to_hear(f"turned away by {address}: the caller is a rank of another launch")
    assert [start_rank(launcher, 1, 0).wait(), stray.wait()] == [0, 0]
    assert "joined" not in first.said_so_far()
    assert [start_rank(launcher, 0, 1).wait(), first.wait()] == [0, 0]
    assert model_in(tmp_path / "0") == model_in(tmp_path / "1")


def test_a_rank_is_refused_at_once_at_a_port_that_the_user_chose(start_rank):
    chosen = {"TROUPE_COORDINATOR": "127.0.0.1:7000"}
    address_of(start_rank(open_mpi, 0, 0, **chosen))
    for rank, cause in enumerate(["Address already in use", "another launch"]):
        other = start_rank(open_mpi, 1, rank, **chosen)
        assert other.wait() == 2
        assert cause in other.said()


def test_a_launch_takes_nodes_that_join_by_hand_and_a_coordinator_that_does(job, tmp_path, start, start_rank, network):
    out = tmp_path / "0"
    coordinator, _ = (start_rank(slurm, 0, rank, *ENDLESS, "--no-takeover") for rank in range(2))
    start("join", "127.0.0.1:7648", "--trainers=1", under=network)
    wait_for_nodes(out, 3)
    coordinator.kill()
    coordinator.wait()
    again = start(
        "train", job, "--out", out, *ENDLESS, "--resume", "--listen=127.0.0.1:7648", "--nodes=3", under=network
    )
    again.wait_to_hear("on 3 nodes")


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
def test_two_real_mpiruns(job, tmp_path, start, network):
    # Some of Open MPI's transports want an interface other than loopback.
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo", "-n", "2"]
    endless = start("train", job, "--out", tmp_path / "a", *ENDLESS, "--trainers=1", under=[*network, *mpirun])
    try:
        wait_for_nodes(tmp_path / "a", 2)
        assert start("train", job, "--out", tmp_path / "b", "--trainers=1", under=[*network, *mpirun]).wait() == 0
        assert len(result_in(tmp_path / "b")["nodes"]) == 2
        assert endless.said_so_far().count("joined") == 1
    finally:
        endless.terminate()
        endless.wait()


@pytest.fixture
def over_ssh(tmp_path):
    """Options for three hosts, with an ssh that notes its arguments and runs the command here."""
    script = tmp_path / "my ssh"
    script.write_text(
        "import json, os, sys\n"
        f"json.dump(sys.argv[1:], open(f'{tmp_path}/{{os.getpid()}}.arguments', 'w'))\n"
        "os.execvp('sh', ['sh', '-c', sys.argv[-1]])\n"
    )
    (tmp_path / "hosts").write_text("127.0.0.1\n" * 3)
    return ["--hosts", tmp_path / "hosts", "--insecure", f"--ssh={sys.executable} '{script}'"]


def test_the_ssh_command_is_split_as_a_shell_does(job, tmp_path, start, network, over_ssh):
    over_ssh[-1] += """ -o 'ProxyCommand=nc %h %p' -i ~/my\\ key  -l "a 'b'" ''"""
    variables = os.environ | {"HOME": "/home/me"}
    assert start("train", job, "--out", tmp_path / "out", *over_ssh, under=network, env=variables).wait() == 0
    words = ["-o", "ProxyCommand=nc %h %p", "-i", "/home/me/my key", "-l", "a 'b'", "", "-T"]
    assert [json.loads(file.read_text())[:8] for file in tmp_path.glob("*.arguments")] == [words] * 3


@pytest.mark.parametrize("ending", [" 'open", "; true", " $(true)", " `true`", " > file"])
def test_an_ssh_command_that_needs_a_shell_is_refused(tmp_path, over_ssh, ending):
    over_ssh[-1] += ending
    assert "is not one command" in troupe("launch", *over_ssh, "--", "true", status=2, cwd=tmp_path).stderr


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(
    ("rank", "death", "ending"),
    [(2, "exit 7", "status 7"), (1, "kill -9 $$", "status 137"), (1, "exit 0", "status 0"), (0, "exit 0", "status 0")],
)
def test_a_launch_ends_when_a_rank_does_before_the_start(job, tmp_path, start, request, remote, rank, death, ending):
    where = request.getfixturevalue("over_ssh") if remote else ["--processes=3"]
    script = f'if [ $TROUPE_RANK = {rank} ]; then {death}; fi; exec "$@"'
    program = ["sh", "-c", script, "sh", TROUPE, "train", job, "--out", tmp_path / "out", "--join-timeout=9999"]
    launcher = start("launch", *where, "--", *program, under=request.getfixturevalue("network") if remote else [])
    assert launcher.wait() == (1 if rank else 0)
    assert re.search(f"(failed|cannot join the run): .*rank {rank} ended with {ending}", launcher.said())
    assert not (tmp_path / "out").exists()


def test_a_launch_ends_when_a_rank_is_refused(job, tmp_path):
    script = 'exec "$@" --set=batch=$((32 + TROUPE_RANK))'
    program = ["sh", "-c", script, "sh", TROUPE, "train", job, "--out", tmp_path / "out", "--join-timeout=9999"]
    said = troupe("launch", "--processes=2", "--", *program, status=1).stderr
    assert "batch is 33" in said
    assert "rank 1 ended with status 2 before the run began" in said


def test_a_child_that_dies_before_the_start_is_named(job, tmp_path, start):
    # Only the coordinator, which has the shell's process id, finds a file at this path.
    own_path = ["sh", "-c", 'exec "$@" --set=data.train.labels=/proc/self/task/$$/cwd/train_y.npy', "sh"]
    process = start("train", job, "--out=out", "--processes=2", "--join-timeout=9999", under=own_path, cwd=tmp_path)
    assert process.wait() == 1
    assert "rank 1 ended with status 2 before the run began" in process.said()


@pytest.mark.parametrize("how", [signal.SIGHUP, signal.SIGINT])
def test_nodes_over_ssh_save_though_nobody_reads_the_output(job, tmp_path, start, network, over_ssh, how):
    out = tmp_path / "out"
    options = {"under": network, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    launcher = start("train", job, "--out", out, *ENDLESS, "--trainers=1", *over_ssh, **options)
    wait_for_nodes(out, 3)
    launcher.stdout.close()
    os.killpg(launcher.pid, how)
    assert launcher.wait() == 130
    steps = result_in(out)["steps"]
    assert train(job, out, "--resume", *ENDLESS, f"--set=steps={steps + 1}")["steps"] == steps + 1
