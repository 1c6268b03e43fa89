"""Real leaders that are killed and frozen, on loopback."""

import os
import re
import signal
import socket
import subprocess

import pytest
from support import (
    BUILD,
    ENDLESS,
    address_of,
    children_of,
    events_in,
    has_ended,
    model_in,
    result_in,
    sets,
    step_in,
    train,
    troupe,
    wait_for_nodes,
    wait_until,
)

# Early stopping never stops these runs, but keeps their best model.
VALIDATING = sets("validation.every_steps=48", "listeners.early_stopping={metric='loss', patience=100000000}")
TOPOLOGIES = {
    "sync": [],
    "local_sgd": sets("topology={type='local_sgd', replicas=3, period=2}"),
    "parameter_server": sets("topology={type='parameter_server', mode='sync', portions=4}"),
    "population": sets("topology={type='population', members=4, interval=8}"),
}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


class Cluster:
    """Nodes with a folder each, as on machines that share no disk."""

    def __init__(self, start, job, folder, changes, options=(), shares_disk=False):
        self.start, self.folder, self.shares_disk = start, folder, shares_disk
        self.options = ["--trainers=1", *options]
        self.count = 0
        self.leader = start(
            "train", job, "--out", folder / "0", *changes, "--listen=127.0.0.1:0", "--nodes=3", *self.options
        )
        self.leader.out, self.leader.address = folder / "0", address_of(self.leader)
        self.workers = []
        self.add_worker(self.leader.address)
        self.add_worker(self.leader.address)
        self.wait_until_whole()

    def add_worker(self, through):
        self.count += 1
        out, address = self.folder / str(0 if self.shares_disk else self.count), free_address()
        self.workers.append(self.start("join", through, "--out", out, "--listen", address, *self.options))
        self.workers[-1].out, self.workers[-1].address = out, address

    def wait_until_whole(self):
        self.leader.wait_to_hear("3 nodes can take over from each other")
        wait_for_nodes(self.leader.out, 3)

    def find_successor(self):
        self.leader = wait_until(lambda: next((w for w in self.workers if "taking over" in w.said_so_far()), None))
        self.workers.remove(self.leader)
        self.leader.wait_to_hear("taking over")

    def stop(self):
        self.leader.send_signal(signal.SIGINT)
        assert self.leader.wait() == 130
        return result_in(self.leader.out)


def validations_in(out):
    return [(event["step"], event["loss"]) for event in events_in(out) if event["event"] == "validation"]


def compare_with_a_calm_run(job, out, changes):
    """A cancelled run made no last validation, so it is resumed for a few more steps."""
    steps = f"--set=steps={result_in(out)['steps'] + 96}"
    result = train(job, out, *changes, steps, "--resume")
    calm = train(job, out.parent / "calm", *changes, steps, "--trainers=1")
    assert model_in(out) == model_in(out.parent / "calm")
    assert (result["samples"], result["best"]) == (calm["samples"], calm["best"])
    assert validations_in(out) == validations_in(out.parent / "calm")
    last = f"checkpoints/step-{result['steps']:08}.ckpt"
    for each in [out, out.parent / "calm"]:
        troupe("export", "--weights", each / last, "--out", each / "last.safetensors")
    assert (out / "last.safetensors").read_bytes() == (out.parent / "calm/last.safetensors").read_bytes()


def kill_five_leaders(start, job, tmp_path, changes):
    # Only the closing of its connections can tell that the leader has died.
    cluster = Cluster(start, job, tmp_path, changes, ["--failure-timeout=1000"])
    for _ in range(5):
        logged = step_in(cluster.leader.out)
        cluster.leader.kill()
        cluster.find_successor()
        assert int(re.search(r"taking over at step (\d+)", cluster.leader.said_so_far())[1]) >= logged
        cluster.add_worker(through=cluster.workers[0].address)
        cluster.wait_until_whole()
    result = cluster.stop()
    assert [worker.wait() for worker in cluster.workers] == [130, 130]
    assert sum("cause_of_loss" in node for node in result["nodes"]) == 5
    return cluster


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_five_leaders_are_killed(job, tmp_path, start, topology):
    changes = [*ENDLESS, *VALIDATING, *TOPOLOGIES[topology]]
    cluster = kill_five_leaders(start, job, tmp_path, changes)
    compare_with_a_calm_run(job, cluster.leader.out, changes)
    assert (cluster.leader.out / "report.html").exists()


@pytest.mark.parametrize("mode", ["async", "bounded", "geo", "elastic"])
def test_asynchronous_modes_lose_no_push_that_was_logged(job, tmp_path, start, mode):
    changes = [*ENDLESS, f"--set=topology={{type='parameter_server', mode='{mode}'}}"]
    out = kill_five_leaders(start, job, tmp_path, changes).leader.out
    epochs = result_in(out)["epochs"] + 1
    result = train(job, out, *changes, f"--set=epochs={epochs}", "--resume")
    assert (result["samples"], result["lost_updates"]) == (500 * epochs, 0)


def test_a_frozen_leader_wakes_as_a_worker_and_leaves_the_shared_folder_alone(job, tmp_path, start):
    troupe("certs", tmp_path / "tls")
    changes = [*ENDLESS, *VALIDATING, "--set=listeners.checkpoint.every_steps=20"]
    cluster = Cluster(
        start, job, tmp_path, changes, ["--failure-timeout=2", "--tls", tmp_path / "tls"], shares_disk=True
    )
    first = cluster.leader
    first.send_signal(signal.SIGSTOP)
    cluster.find_successor()
    wait_for_nodes(first.out, 2)
    first.send_signal(signal.SIGCONT)
    cluster.wait_until_whole()
    cluster.stop()
    assert first.wait() == 130
    assert "no longer leading" in first.said()
    steps = [event["step"] for event in events_in(first.out) if event["event"] == "step"]
    assert steps == sorted(set(steps))
    compare_with_a_calm_run(job, first.out, changes)


def test_a_minority_ends_and_can_be_resumed(job, tmp_path, start):
    changes = [*ENDLESS, *VALIDATING, "--set=listeners.checkpoint.every_steps=20"]
    cluster = Cluster(start, job, tmp_path, changes, ["--failure-timeout=2", "--rejoin-timeout=1"])
    out = cluster.leader.out
    wait_until(lambda: list(out.glob("checkpoints/step-*.ckpt")))
    for how in [signal.SIGSTOP, signal.SIGKILL]:
        for worker in cluster.workers:
            worker.send_signal(how)
    assert cluster.leader.wait() == 1
    assert "only 1 of the run's 3 nodes, and a successor needs a majority" in cluster.leader.said()
    assert not (out / "model.safetensors").exists()
    steps = f"--set=steps={step_in(out) + 50}"
    train(job, out, *changes, steps, "--resume")
    train(job, tmp_path / "calm", *changes, steps)
    assert model_in(out) == model_in(tmp_path / "calm")


def test_a_restarted_coordinator_and_a_watcher_find_the_successor(job, tmp_path, start):
    cluster = Cluster(start, job, tmp_path, ENDLESS)
    first = cluster.leader
    early = start("watch", first.address)
    early.wait_to_hear("step")
    first.kill()
    cluster.find_successor()
    late = start("watch", cluster.workers[0].address)
    late.wait_to_hear("step")
    again = start("train", job, "--out", first.out, *ENDLESS, "--resume", "--listen", first.address, "--nodes=3")
    cluster.wait_until_whole()
    cluster.stop()
    for process in [early, late, again]:
        assert process.wait() == 130
        assert "cancelled" in process.said()


def test_a_node_without_a_folder_makes_one_if_it_takes_over(job, tmp_path, start):
    (tmp_path / "elsewhere").mkdir()
    first = start("train", job, "--out", tmp_path / "out", *ENDLESS, "--listen=127.0.0.1:0", "--nodes=3")
    address = address_of(first)
    workers = [start("join", address, cwd=tmp_path / "elsewhere") for _ in range(2)]
    first.wait_to_hear("3 nodes can take over")
    assert not list((tmp_path / "elsewhere").iterdir())
    first.kill()
    out = wait_until(lambda: next((tmp_path / "elsewhere").iterdir(), None))
    successor = wait_until(
        lambda: next((w for w in workers if f"writes the run into {out.name}" in w.said_so_far()), None)
    )
    successor.terminate()
    assert successor.wait() == 130
    assert result_in(out)["stop"]["reason"] == "cancelled"


def test_a_successor_leaves_another_runs_folder_alone(job, tmp_path, start):
    train(job, tmp_path / "earlier")
    before = {file: file.read_bytes() for file in (tmp_path / "earlier").rglob("*") if file.is_file()}
    first = start("train", job, "--out", tmp_path / "out", *ENDLESS, "--listen=127.0.0.1:0", "--nodes=3")
    address = address_of(first)
    workers = [start("join", address, "--out=earlier", cwd=tmp_path) for _ in range(2)]
    first.wait_to_hear("3 nodes can take over")
    first.kill()
    successor = wait_until(lambda: next((w for w in workers if "has taken over" in w.said_so_far()), None))
    out = tmp_path / successor.wait_to_hear(r"earlier holds another run.* writes into (\S+)\s")[1]
    successor.terminate()
    assert successor.wait() == 130
    assert result_in(out)["stop"]["reason"] == "cancelled"
    assert {file: file.read_bytes() for file in (tmp_path / "earlier").rglob("*") if file.is_file()} == before


def test_a_node_whose_listeners_decide_otherwise_does_not_take_over(job, tmp_path, start):
    first = start("train", job, "--out", tmp_path / "out", *ENDLESS, *VALIDATING, "--listen=127.0.0.1:0", "--nodes=3")
    start("join", address_of(first), "--set=listeners.early_stopping.patience=1")
    first.wait_to_hear("could not take over: .*patience 1\\b")


def test_the_lease_ends_before_the_least_patient_node_gives_up(job, tmp_path, start):
    first = start(
        "train", job, "--out", tmp_path / "out", *ENDLESS, "--listen=127.0.0.1:0", "--nodes=3", "--failure-timeout=1000"
    )
    address = address_of(first)
    workers = [start("join", address, "--failure-timeout=2") for _ in range(2)]
    first.wait_to_hear("3 nodes can take over")
    for worker in workers:
        worker.send_signal(signal.SIGSTOP)
    first.wait_to_hear("no longer leading: fewer than half of the nodes have answered for 2 s")


def launch_a_host(job, out, start, epochs):
    job.write_text(job.read_text().replace("portions = 4", "type = 'median'\nreplicas = 3"))
    host = [BUILD / "bin" / "example_median", job, out, f"epochs={epochs}", "listeners.progress=false"]
    launcher = start("launch", "--processes=3", "--", *host, stdout=subprocess.PIPE, text=True)
    wait_until(lambda: step_in(out) > 0)
    return launcher, host, children_of(launcher)


def test_under_launch_the_successors_host_gets_the_result(job, tmp_path, start):
    launcher, host, ranks = launch_a_host(job, tmp_path / "out", start, 500)
    os.kill(ranks[0], signal.SIGKILL)
    assert launcher.wait() == 0
    assert "rank 0 ended with status 137" in launcher.said()
    host[2] = tmp_path / "calm"
    assert launcher.stdout.read() == subprocess.check_output(host, text=True)
    assert model_in(tmp_path / "out") == model_in(tmp_path / "calm")


def test_a_killed_launcher_leaves_no_successor(job, tmp_path, start):
    launcher, _, ranks = launch_a_host(job, tmp_path / "out", start, 1000000000)
    os.kill(ranks[0], signal.SIGKILL)
    wait_until(lambda: any(event.get("takeover") for event in events_in(tmp_path / "out")))
    launcher.kill()
    wait_until(lambda: all(map(has_ended, ranks)))
