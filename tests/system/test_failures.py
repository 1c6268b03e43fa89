"""Real processes that are killed, frozen and restarted, on loopback."""

import random
import signal
import time

import pytest
from support import (
    ENDLESS,
    address_of,
    events_in,
    latest_step_event,
    model_in,
    result_in,
    sets,
    stop_and_compare_with_a_calm_run,
    train,
    wait_for_nodes,
    wait_until,
)


@pytest.fixture
def cluster(job, tmp_path, start):
    """A coordinator and two workers, each of which has a portion of every step."""

    def start_cluster(*options):
        common = ["--trainers=1", *options]
        coordinator = start(
            "train",
            job,
            "--out",
            tmp_path / "out",
            *ENDLESS,
            "--listen=127.0.0.1:0",
            "--nodes=3",
            *common,
            "--set=listeners.checkpoint.every_steps=100",
        )
        address = address_of(coordinator)
        workers = [start("join", address, *common) for _ in range(2)]
        wait_for_nodes(tmp_path / "out", 3)
        return coordinator, address, workers

    return start_cluster


def test_twenty_kills_with_replacements(job, tmp_path, start, cluster):
    out = tmp_path / "out"
    # Only the closing of the connection can tell that a node has died.
    coordinator, address, workers = cluster("--failure-timeout=1000")
    chance = random.Random(0)
    for _ in range(20):
        time.sleep(chance.uniform(0, 0.01))
        workers.pop(chance.randrange(2)).kill()
        wait_for_nodes(out, 2)
        workers.append(start("join", address, "--trainers=1", "--failure-timeout=1000"))
        wait_for_nodes(out, 3)
    assert 1 <= stop_and_compare_with_a_calm_run(coordinator, job, out)["repeated_steps"] <= 20
    assert [worker.wait() for worker in workers] == [130, 130]


def test_a_frozen_worker_is_dropped_and_comes_back(job, tmp_path, cluster):
    coordinator, _, workers = cluster("--failure-timeout=1")
    workers[0].send_signal(signal.SIGSTOP)
    wait_for_nodes(tmp_path / "out", 2)
    workers[0].send_signal(signal.SIGCONT)
    wait_for_nodes(tmp_path / "out", 3)
    stop_and_compare_with_a_calm_run(coordinator, job, tmp_path / "out")


def test_sigterm_leaves_without_costing_a_step(job, tmp_path, cluster):
    coordinator, _, workers = cluster()
    workers[0].terminate()
    assert workers[0].wait() == 130
    assert "this node left the run" in workers[0].said()
    wait_for_nodes(tmp_path / "out", 2)
    assert stop_and_compare_with_a_calm_run(coordinator, job, tmp_path / "out")["repeated_steps"] == 0


def test_a_restarted_coordinator_takes_its_nodes_back(job, tmp_path, start, cluster):
    out = tmp_path / "out"
    coordinator, address, _ = cluster("--no-takeover")
    wait_until(lambda: latest_step_event(out)["step"] > 150 and list(out.glob("checkpoints/step-*.ckpt")))
    coordinator.kill()
    coordinator.wait()
    coordinator = start(
        "train", job, "--out", out, *ENDLESS, "--resume", "--listen", address, "--nodes=3", "--trainers=0"
    )
    wait_until(lambda: sum(event["event"] == "start" for event in events_in(out)) == 2)
    wait_for_nodes(out, 3)
    stop_and_compare_with_a_calm_run(coordinator, job, out)
    assert [event["step"] for event in events_in(out) if event["event"] == "start"][1] >= 100


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_nodes_give_up_on_a_coordinator_that_is_killed_or_frozen(cluster, how):
    coordinator, _, workers = cluster("--failure-timeout=1", "--rejoin-timeout=1", "--no-takeover")
    coordinator.send_signal(how)
    for worker in workers:
        assert worker.wait(timeout=60) == 1
        assert "failed: lost the coordinator" in worker.said()


def test_thirty_two_processes(job, tmp_path):
    changes = sets("topology.portions=32", "steps=10", "model.layers[1].out=512")
    train(job, tmp_path / "alone", *changes)
    size = 4 * (73 * 512 + 513 * 3)
    for count in [4, 32]:
        out = tmp_path / str(count)
        train(job, out, *changes, f"--processes={count}", "--failure-timeout=60")
        assert model_in(out) == model_in(tmp_path / "alone")
        assert result_in(out)["repeated_steps"] == 0
        first = next(event for event in events_in(out) if event["event"] == "step")
        assert first["nodes"] == count
        assert first["bytes_sent"] / size == pytest.approx(2 * (count - 1) / count, abs=0.02)


def test_nodes_come_back_to_a_coordinator_that_was_frozen(job, tmp_path, start):
    out = tmp_path / "out"
    options = ["--trainers=1", "--failure-timeout=1", "--no-takeover"]
    coordinator = start("train", job, "--out", out, *ENDLESS, "--listen=127.0.0.1:0", "--min-nodes=3", *options)
    address = address_of(coordinator)
    workers = [start("join", address, *options) for _ in range(3)]
    wait_for_nodes(out, 4)
    for _ in range(3):
        coordinator.send_signal(signal.SIGSTOP)
        for worker in workers:
            worker.wait_to_hear("lost the coordinator")
        coordinator.send_signal(signal.SIGCONT)
        coordinator.wait_to_hear("lost node")
        # The log cannot tell, since the step that was under way may yet be committed, with its four nodes.
        for _ in workers:
            coordinator.wait_to_hear(" joined")
        wait_for_nodes(out, 4)
    stop_and_compare_with_a_calm_run(coordinator, job, out)
