"""The sparse examples, and servers that are real processes."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from support import (
    BUILD,
    ENDLESS,
    ROOT,
    address_of,
    children_of,
    events_in,
    latest_step_event,
    result_in,
    sets,
    train,
    troupe,
    wait_for_nodes,
    wait_until,
)

IN_STEP = sets("topology.mode=sync", "listeners.progress=false")


def exported(out):
    """The tensors, with each table as a dictionary."""
    troupe("export", "--weights", out, "--out", out / "export.safetensors")
    tensors = load_file(out / "export.safetensors")
    tables = {
        name: dict(zip(tensors.pop(f"{name}.keys").tolist(), tensors.pop(f"{name}.rows").tolist(), strict=True))
        for name in [name.removesuffix(".keys") for name in tensors if name.endswith(".keys")]
    }
    return tables | {name: values.tolist() for name, values in tensors.items()}


def stop_and_compare_with_a_calm_run(coordinator, job, out):
    coordinator.send_signal(signal.SIGINT)
    assert coordinator.wait() == 130
    result = result_in(out)
    train(job, out.parent / "calm", *ENDLESS, *IN_STEP, f"--set=steps={result['steps']}")
    assert result["lost_updates"] == 0
    assert exported(out) == exported(out.parent / "calm")


@pytest.mark.parametrize("mode", ["async", "bounded", "sync", "geo", "elastic"])
def test_each_mode_learns_on_three_processes(jobs, tmp_path, mode):
    job = jobs / "sparse_linear.toml"
    result = train(job, tmp_path, f"--set=topology.mode={mode}", "--processes=3", "--servers=1")
    assert result["validation"]["auc"] > 0.8
    assert result["samples"] == 5 * 40000
    assert json.loads(troupe("eval", job, "--weights", tmp_path).stdout) == result["validation"]
    staleness = max(event["staleness"] for event in events_in(tmp_path) if event["event"] == "step")
    assert staleness <= {"sync": 0, "bounded": 4}.get(mode, staleness)
    assert staleness > 0 or mode == "sync"


def test_sparse_linear_trains_and_predicts_as_pytorch_does(jobs, tmp_path):
    job = jobs / "sparse_linear.toml"
    train(job, tmp_path, *IN_STEP, *sets("steps=30", "data.shuffle=false"), "--shards=3")
    lines = [line.split() for line in (jobs / "../data/clicks-train.svm").read_text().splitlines()[: 30 * 128]]
    inputs = torch.zeros(len(lines), 3000)
    for row, line in zip(inputs, lines, strict=True):
        for word in line[1:]:
            row[int(word.removesuffix(":1"))] += 1
    labels = torch.tensor([float(line[0]) for line in lines])
    weight, bias = torch.zeros(3000, requires_grad=True), torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.Adagrad([weight, bias], lr=0.1)
    for x, y in zip(inputs.split(128), labels.split(128), strict=True):
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(x @ weight + bias, y).backward()
        optimizer.step()
    printed = troupe("predict", job, "--weights", tmp_path, "--input", jobs / "../data/clicks-train.svm").stdout
    expected = torch.sigmoid(inputs @ weight + bias).detach()
    np.testing.assert_allclose(np.array(printed.split()[: len(lines)], float), expected, atol=1e-4)


def test_deepwalk_puts_a_group_together(jobs, tmp_path):
    train(jobs / "deepwalk.toml", tmp_path)
    troupe("export", "--weights", tmp_path, "--out", tmp_path / "nodes.txt", "--word2vec", "embedding")
    rows = np.loadtxt(tmp_path / "nodes.txt", skiprows=1)
    groups, vectors = rows[:, 0] % 4, rows[:, 1:] - rows[:, 1:].mean(0)
    centres = np.stack([vectors[groups == group].mean(0) for group in range(4)])
    assert rows.shape == (600, 129)
    assert np.mean((vectors @ centres.T).argmax(1) == groups) > 0.95


def test_graph_sage_beats_the_features_alone(jobs, tmp_path):
    assert train(jobs / "graph_sage.toml", tmp_path / "graph")["test"]["accuracy"] > 0.85
    (tmp_path / "edges.txt").write_text("0 0\n")
    assert (
        train(jobs / "graph_sage.toml", tmp_path / "alone", f"--set=data.edges={tmp_path}/edges.txt")["test"][
            "accuracy"
        ]
        < 0.75
    )


def test_the_models_through_the_api(jobs):
    printed = subprocess.check_output([BUILD / "bin/example_sparse_models", jobs / "../data"], text=True)
    linear, click, rows, accuracy = (float(line.split()[-1]) for line in printed.splitlines())
    assert min(linear, click, accuracy) > 0.8
    assert rows == 600


def test_three_hosts_learn_online_and_serve():
    printed = troupe("launch", "--processes=3", "--", BUILD / "bin/example_online").stdout
    assert printed.count(f"the streams closed after {3 * 1500 * 64} samples") == 3
    assert min(map(float, re.findall(r"accuracy (\S+)", printed))) > 0.9


def test_paddles_variables_give_the_roles(jobs, tmp_path, start):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = [str(each.getsockname()[1]) for each in [one, other]]
    shared = os.environ | {
        "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(f"127.0.0.1:{port}" for port in ports),
        "PADDLE_TRAINERS_NUM": "2",
        "POD_IP": "127.0.0.1",
    }
    roles = [{"TRAINING_ROLE": "PSERVER", "PADDLE_PORT": port} for port in ports]
    roles += [{"TRAINING_ROLE": "TRAINER", "PADDLE_TRAINER_ID": number} for number in "01"]
    nodes = [
        start("train", jobs / "click.toml", "--out", tmp_path, "--trainers=1", env=shared | role) for role in roles
    ]
    assert [node.wait() for node in nodes] == [0, 0, 0, 0]
    assert "with 2 trainers on 4 nodes" in nodes[0].said()
    assert len(list(tmp_path.glob("model.tables/*.rows"))) == 2


@pytest.fixture
def cluster(jobs, tmp_path, start):
    """A coordinator that only trains, and two servers."""

    def start_coordinator(address, *options):
        job = [jobs / "click.toml", *ENDLESS, *IN_STEP, "--set=listeners.checkpoint.every_steps=200"]
        return start(
            "train",
            *job,
            "--out",
            tmp_path / "out",
            "--listen",
            address,
            "--nodes=3",
            "--role=trainer",
            "--trainers=1",
            *options,
        )

    def start_cluster(*options):
        coordinator = start_coordinator("127.0.0.1:0", *options)
        address = address_of(coordinator)
        servers = [start("join", address, "--role=server") for _ in range(2)]
        wait_for_nodes(tmp_path / "out", 3)
        return coordinator, address, servers

    start_cluster.coordinator = start_coordinator
    return start_cluster


def test_with_two_copies_ten_killed_servers_change_no_bit(jobs, tmp_path, start, cluster):
    coordinator, address, servers = cluster()
    for _ in range(10):
        servers.pop(0).kill()
        wait_for_nodes(tmp_path / "out", 2)
        servers.append(start("join", address, "--role=server"))
        wait_for_nodes(tmp_path / "out", 3)
    stop_and_compare_with_a_calm_run(coordinator, jobs / "click.toml", tmp_path / "out")


def test_with_one_copy_every_node_is_restarted_in_turn(jobs, tmp_path, start, cluster):
    out = tmp_path / "out"
    coordinator, address, servers = cluster("--copies=1", "--no-takeover")
    for server in servers:
        server.terminate()
        assert server.wait() == 130
        wait_for_nodes(out, 2)
        start("join", address, "--role=server")
        wait_for_nodes(out, 3)
    wait_until(lambda: list(out.glob("checkpoints/step-*.ckpt")))
    coordinator.kill()
    coordinator.wait()
    coordinator = cluster.coordinator(address, "--resume", "--copies=1")
    coordinator.wait_to_hear("the servers still hold step")
    coordinator.wait_to_hear("resuming")
    wait_for_nodes(out, 3)
    stop_and_compare_with_a_calm_run(coordinator, jobs / "click.toml", out)


def steps_logged(out):
    return [event["step"] for event in events_in(out) if event["event"] == "step"]


def test_with_one_copy_a_killed_server_takes_the_run_back_to_its_checkpoint(jobs, tmp_path, cluster):
    out = tmp_path / "out"
    coordinator, _, servers = cluster("--copies=1", "--failure-timeout=3", "--rejoin-timeout=1")
    wait_until(lambda: latest_step_event(out)["step"] > 250)
    servers[0].kill()
    wait_for_nodes(out, 2)
    stop_and_compare_with_a_calm_run(coordinator, jobs / "click.toml", out)
    assert steps_logged(out) == list(range(1, result_in(out)["steps"] + 1))


def test_by_default_a_killed_child_process_loses_no_push(jobs, tmp_path, start):
    out = tmp_path / "out"
    coordinator = start("train", jobs / "click.toml", *ENDLESS, *IN_STEP, "--out", out, "--processes=2")
    wait_for_nodes(out, 2)
    os.kill(children_of(coordinator)[0], signal.SIGKILL)
    wait_for_nodes(out, 1)
    stop_and_compare_with_a_calm_run(coordinator, jobs / "click.toml", out)
    assert result_in(out)["repeated_steps"] <= 1
    assert not re.search("copy|copies", coordinator.said())


def test_servers_that_return_after_the_coordinator_was_frozen_lose_no_push(jobs, tmp_path, start):
    out = tmp_path / "out"
    job = [jobs / "click.toml", *ENDLESS, *IN_STEP, "--out", out, "--trainers=1"]
    coordinator = start("train", *job, "--listen=127.0.0.1:0", "--nodes=3", "--failure-timeout=4", "--no-takeover")
    servers = [
        start("join", address, "--role=server", "--failure-timeout=4") for address in [address_of(coordinator)] * 2
    ]
    wait_for_nodes(out, 3)
    coordinator.send_signal(signal.SIGSTOP)
    for server in servers:
        server.wait_to_hear("lost the coordinator")
        server.send_signal(signal.SIGSTOP)
    coordinator.send_signal(signal.SIGCONT)
    coordinator.wait_to_hear("waiting .* s for its server")
    for server in servers:
        server.send_signal(signal.SIGCONT)
    wait_for_nodes(out, 3)
    stop_and_compare_with_a_calm_run(coordinator, jobs / "click.toml", out)


@pytest.mark.parametrize("mode", ["geo", "elastic"])
def test_one_trainer_resumes_with_its_optimizer(jobs, tmp_path, mode):
    job, options = jobs / "click.toml", ["--trainers=1", f"--set=topology.mode={mode}"]
    train(job, tmp_path / "calm", *options, "--set=steps=60")
    train(job, tmp_path / "resumed", *options, "--set=steps=30")
    train(job, tmp_path / "resumed", *options, "--set=steps=60", "--resume")
    assert exported(tmp_path / "resumed") == exported(tmp_path / "calm")


def test_a_checkpoint_of_0_1_has_no_trainer_and_resumes_as_it_did(tmp_path):
    saved = shutil.copytree(ROOT / "tests/system/saved_by_0_1/elastic", tmp_path / "saved")
    job, out = saved / "job.toml", saved / "run"
    train(job, out, "--trainers=1", "--resume")
    printed = troupe("predict", job, "--weights", out, "--input", saved / "lines.svm").stdout
    np.testing.assert_allclose(np.array(printed.split(), float), np.loadtxt(saved / "after-8.txt"), atol=1e-6)
