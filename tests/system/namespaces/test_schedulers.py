"""A real Slurm and a real MPI on the pretend hosts, and the Kubernetes manifest's command."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import (
    BUILD,
    ENDLESS,
    ROOT,
    TROUPE,
    Background,
    events_in,
    model_in,
    result_in,
    sets,
    step_in,
    train,
    troupe,
    wait_for_nodes,
    wait_until,
)

EXAMPLES = ROOT / "examples/schedulers"
SLURM_CONF = """
ClusterName=lab
SlurmctldHost={hostname}(10.77.0.254)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/linear
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=host[1-3] CPUs=1
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


@pytest.fixture(autouse=True)
def among_the_pretend_hosts(tmp_path, monkeypatch):
    assert Path("/run/lab").exists(), "run this through scripts/test-cluster"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BUILD / 'bin'}:{os.environ['PATH']}")
    troupe("certs", "tls")


@pytest.fixture
def background():
    processes = []

    def start_one(*command, **options):
        processes.append(Background(list(map(str, command)), **options))
        return processes[-1]

    yield start_one
    for process in processes:
        process.end()


def output_of(*command):
    return subprocess.check_output(list(map(str, command)), text=True, timeout=120).strip()


@pytest.fixture
def slurm(tmp_path, monkeypatch, background):
    folder = Path("/run/lab/slurm")
    folder.mkdir()
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, hostname=os.uname().nodename.split(".")[0]))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    output_of("mungekey", "--keyfile", folder / "munge.key")
    files = [
        f"--{name}={folder}/munge.{name.removesuffix('-file')}"
        for name in ["socket", "key-file", "pid-file", "seed-file"]
    ]
    background("munged", "--foreground", "--force", *files)
    wait_until((folder / "munge.socket").exists)
    background("slurmctld", "-D", "-i")
    for host in ["host1", "host2", "host3"]:
        background("ssh", host, f"SLURM_CONF={folder}/slurm.conf exec slurmd -D")
    wait_until(lambda: output_of("sinfo", "-h", "-p", "usual", "-o", "%D %t") == "3 idle")
    yield
    print(*(log.read_text() for log in tmp_path.glob("slurm-*.out")))
    subprocess.run(["scontrol", "shutdown"], check=True)


def kill_the_rank_on(host):
    for pid in output_of("ip", "netns", "pids", host).split():
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text() == "troupe\n":
                os.kill(int(pid), signal.SIGKILL)


def state_of(job_id):
    return output_of("squeue", "-h", "--states=all", "-j", job_id, "-o", "%T")


def release_soon(job_id):
    """Slurm holds a requeued job back for two minutes. It must not start in the second in which it was revoked."""
    wait_until(lambda: state_of(job_id) == "PENDING")
    output_of("scontrol", "update", f"JobId={job_id}", "StartTime=now+5seconds")


def test_the_slurm_example_goes_through_a_preemption_a_takeover_and_its_time_limit(job, tmp_path, slurm):
    out = tmp_path / "out"
    job_id = output_of("sbatch", "--parsable", "--time=60", EXAMPLES / "train.sbatch", job, out, *ENDLESS)
    wait_for_nodes(out, 3)

    output_of("sbatch", "--partition=urgent", "--nodes=3", "--wrap=true")
    release_soon(job_id)
    wait_until(lambda: sum(event["event"] == "start" for event in events_in(out)) == 2)
    wait_for_nodes(out, 3)

    kill_the_rank_on("host1")
    wait_for_nodes(out, 2)

    output_of("scontrol", "update", f"JobId={job_id}", "TimeLimit=1:30")
    wait_until(lambda: state_of(job_id) == "PENDING")
    output_of("scontrol", "update", f"JobId={job_id}", "TimeLimit=60")
    steps = step_in(out) + 100
    job.write_text(f"steps = {steps}\n{job.read_text()}")
    release_soon(job_id)
    wait_until(lambda: state_of(job_id) == "COMPLETED")

    # Each start goes on from the very step that the last had reached.
    ends = [event for event in events_in(out) if event["event"] == "end"]
    assert [end["stop"]["reason"] for end in ends] == ["cancelled", "cancelled", "finished"]
    starts = [event for event in events_in(out) if event["event"] == "start" and "takeover" not in event]
    assert [start["step"] for start in starts] == [0, ends[0]["step"], ends[1]["step"]]
    train(job, tmp_path / "calm", *ENDLESS, "--trainers=1")
    assert model_in(out) == model_in(tmp_path / "calm")


MPIRUN = ["mpirun", "--allow-run-as-root", "--host", "host1,host2,host3", "--bind-to", "none"]
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "-x", "TROUPE_COORDINATOR=host1:7005"]


@pytest.mark.parametrize(
    "topology",
    [
        "{portions=4}",
        "{portions=4, compression='bf16'}",
        "{type='local_sgd', replicas=3, period=2}",
        "{type='parameter_server', mode='sync', portions=4}",
        "{type='population', members=4, interval=8}",
    ],
)
def test_mpi_gives_the_bits_of_a_run_without_it(job, tmp_path, topology):
    # Its vectors are longer than one piece of a transfer.
    changes = [*sets(f"topology={topology}", "steps=16", "model.layers[1].out=16000"), "--trainers=1"]
    command = [*MPIRUN, TROUPE, "train", job, "--out", "out", "--tls=tls", "--exchange=mpi", *changes]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "tensors travel by MPI, between 3 ranks" in done.stderr
    train(job, tmp_path / "calm", *changes)
    assert model_in(tmp_path / "out") == model_in(tmp_path / "calm")


def bytes_sent_from(host, port):
    """By the connections of that listening port."""
    lines = output_of("ip", "netns", "exec", host, "ss", "-Hti", f"sport = :{port}").split()
    return sum(int(word.split(":")[1]) for word in lines if word.startswith("bytes_sent:"))


def test_under_mpi_the_links_carry_no_tensors_and_a_lost_rank_ends_the_job(job, tmp_path, background):
    out = tmp_path / "out"
    changes = [*ENDLESS, *sets("model.layers[1].out=4000", "listeners.checkpoint.every_steps=10"), "--trainers=1"]
    mpirun = background(*MPIRUN, TROUPE, "train", job, "--out", out, "--tls=tls", "--exchange=mpi", *changes)
    wait_until(lambda: step_in(out) > 30)
    sent = sum(event.get("bytes_sent", 0) for event in events_in(out))
    assert 0 < bytes_sent_from("host1", 7005) < sent / 20

    # A node that is no rank joins over its links.
    joiner = background("ip", "netns", "exec", "host4", TROUPE, "join", "host1:7005", "--tls=tls", "--trainers=1")
    wait_for_nodes(out, 4)
    joiner.terminate()
    wait_for_nodes(out, 3)

    kill_the_rank_on("host3")
    assert mpirun.wait() != 0
    steps = f"--set=steps={step_in(out) + 10}"
    wait_until(lambda: subprocess.run(["flock", "--nonblock", out, "true"]).returncode == 0)
    train(job, out, *changes, steps, "--resume")
    train(job, tmp_path / "calm", *changes, steps)
    assert model_in(out) == model_in(tmp_path / "calm")


def test_mpi_is_refused_without_its_launcher(job):
    assert "mpirun or srun" in troupe("train", job, "--out=out", "--processes=2", "--exchange=mpi", status=2).stderr


def test_the_kubernetes_manifest_follows_its_schema():
    output_of(Path(sys.executable).parent / "kubernetes-validate", "--strict", EXAMPLES / "kubernetes.yaml")


def test_the_manifests_command_brings_back_the_first_pod(job, tmp_path, background):
    _, manifest = yaml.safe_load_all((EXAMPLES / "kubernetes.yaml").read_text())
    [container] = manifest["spec"]["template"]["spec"]["containers"]
    job.write_text(job.read_text().replace("epochs = 3", "epochs = 1000000000"))

    def start_pod(index):
        variables = {
            each["name"]: each.get("value", "").replace("$(POD_IP)", f"10.77.0.{index + 1}")
            for each in container["env"]
        }
        variables |= {
            "JOB_COMPLETION_INDEX": str(index),
            "MASTER_ADDR": "host1",
            "SERVICE": "host3",
            "TROUPE_TLS": "tls",
        }
        return background("ip", "netns", "exec", f"host{index + 1}", *container["command"], env=os.environ | variables)

    out = tmp_path / "out"
    pods = [start_pod(index) for index in range(3)]
    pods[0].wait_to_hear("3 nodes can take over")
    pods[0].kill()
    successor = wait_until(lambda: next((pod for pod in pods if "this node has taken over" in pod.said_so_far()), None))
    wait_for_nodes(out, 2)
    pods[0] = start_pod(0)
    wait_for_nodes(out, 3)
    successor.terminate()
    assert [pod.wait() for pod in pods] == [130] * 3
    train(job, tmp_path / "calm", f"--set=steps={result_in(out)['steps']}", "--set=listeners.checkpoint.best=''")
    assert model_in(out) == model_in(tmp_path / "calm")
