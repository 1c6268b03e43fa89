"""Hosts with a real network between them. scripts/test-cluster runs this inside examples/namespaces.sh."""

import contextlib
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    BUILD,
    ENDLESS,
    ROOT,
    TROUPE,
    has_ended,
    model_in,
    result_in,
    stop_and_compare_with_a_calm_run,
    train,
    troupe,
    wait_for_nodes,
    wait_until,
)

FIRST = BUILD / "bin" / "example_first"


@pytest.fixture(autouse=True)
def only_among_the_pretend_hosts():
    assert Path("/run/lab").exists(), "run this through scripts/test-cluster"


@pytest.fixture
def tls(tmp_path):
    troupe("certs", tmp_path / "tls")
    return ["--tls", tmp_path / "tls"]


@pytest.fixture
def hosts(tmp_path):
    # Two processes share the first host, whose name is 127.0.1.1 to them.
    (tmp_path / "hosts").write_bytes(
        b"\xef\xbb\xbf# the lab\r\nhost1\r\n\r\nroot@host2  # a comment\r\n host3 10.77.0.3\r\nhost1"
    )
    return ["--hosts", tmp_path / "hosts"]


def on(host):
    return ["ip", "netns", "exec", f"host{host}"]


def troupe_processes():
    found = []
    for name in Path("/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):
            if name.read_text().strip() == "troupe" and not has_ended(name.parent.name):
                found.append(name.parent.name)
    return found


@contextlib.contextmanager
def partition(host, *others):
    addresses = ", ".join(f"10.77.0.{other}" for other in others)
    rules = f"""table ip cut {{
        chain incoming {{ type filter hook input priority 0; ip saddr {{ {addresses} }} drop; }}
        chain outgoing {{ type filter hook output priority 0; ip daddr {{ {addresses} }} drop; }}
    }}"""
    subprocess.run([*on(host), "nft", "-f", "-"], input=rules, text=True, check=True)
    try:
        yield
    finally:
        subprocess.run([*on(host), "nft", "delete", "table", "ip", "cut"], check=True)


def test_the_example():
    printed = subprocess.check_output([ROOT / "examples/three_hosts.sh", "--set", "steps=100"], text=True)
    assert json.loads(printed)["validation"]["accuracy"] > 0.75


def test_both_listeners_act_on_a_population_on_three_hosts():
    changes = ["strategy=grid", "members=4", "interval=20", 'search={"optimizer.lr"=[1e-4, 1e-3, 1e-2, 1e30]}']
    options = [
        *(f"--set=topology.{change}" for change in changes),
        "--set=listeners.early_stopping={metric='accuracy', target=0.8}",
    ]
    result = json.loads(subprocess.check_output([ROOT / "examples/three_hosts.sh", "pbt", *options], text=True))
    assert result["stop"]["reason"] == "early_stopping"
    assert result["validation"]["accuracy"] >= 0.8
    assert [standing.get("stopped", {}).get("reason") for standing in result["leaderboard"]] == [None] * 3 + [
        "non_finite"
    ]


def on_servers_and_trainers(*arguments, status=0):
    done = subprocess.run(
        [ROOT / "examples/servers_and_trainers.sh", *arguments], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == status, done.stderr
    assert "with 2 trainers on 4 nodes" in done.stderr
    return json.loads(done.stdout), done.stderr


def test_the_parameter_server_survives_a_server_and_a_trainer():
    result, logs = on_servers_and_trainers("--kill", "--set=epochs=6", "--set=listeners.early_stopping.metric=auc")
    # Another node may find that one has gone before the coordinator does.
    assert sorted(re.findall(r"\[0 host1\] troupe: (?:lost|dropped) node (\d)", logs)) == ["1", "3"]
    assert (result["samples"], result["lost_updates"]) == (6 * 40000, 0)
    assert result["validation"]["auc"] > 0.8


def test_each_listener_ends_the_parameter_server():
    result, _ = on_servers_and_trainers("--set=optimizer.lr=1e30", status=3)
    assert result["stop"]["reason"] == "non_finite"
    result, _ = on_servers_and_trainers("--set=epochs=1000", "--set=listeners.early_stopping.patience=2")
    assert result["stop"]["reason"] == "early_stopping"
    assert result["best"]["epoch"] == result["epochs"] - 2


def test_partitions(job, tmp_path, start, tls):
    out = tmp_path / "out"
    options = ["--trainers=1", "--failure-timeout=1", *tls]
    coordinator = start("train", job, "--out", out, *ENDLESS, "--listen=10.77.0.1:7000", *options, under=on(1))
    workers = []
    for host in [2, 3]:
        workers.append(start("join", "10.77.0.1:7000", *options, under=on(host)))
        wait_for_nodes(out, host)

    with partition(2, 1, 3):
        wait_for_nodes(out, 2)
    wait_for_nodes(out, 3)

    # Both still reach the coordinator, which drops the newer.
    with partition(2, 3):
        assert workers[0].wait(timeout=60) == 1
        assert "cannot reach 10.77.0.2" in workers[0].said()
        wait_for_nodes(out, 2)
    stop_and_compare_with_a_calm_run(coordinator, job, out)


def test_ipv6_with_the_coordinator_starting_last(job, tmp_path, start):
    nodes = [start("join", "[fd77::1]:7001", "--insecure", under=on(host)) for host in [2, 3]]
    nodes.append(
        start("train", job, "--out", tmp_path / "out", "--listen=[::]:7001", "--nodes=3", "--insecure", under=on(1))
    )
    assert [node.wait() for node in nodes] == [0, 0, 0]
    train(job, tmp_path / "alone")
    assert model_in(tmp_path / "out") == model_in(tmp_path / "alone")


def test_a_name_that_means_loopback_is_a_wrong_advertised_address(job, tmp_path, start, tls):
    start("train", job, "--out", tmp_path / "out", *ENDLESS, "--listen=host1:7002", *tls, under=on(1))
    start("join", "10.77.0.1:7002", *tls, under=on(2))
    wait_for_nodes(tmp_path / "out", 2)
    misled = start("join", "10.77.0.1:7002", "--advertise=127.0.1.1", *tls, under=on(3))
    assert misled.wait(timeout=60) == 1
    assert "advertises 127.0.1.1:" in misled.said()
    start("join", "10.77.0.1:7002", "--listen=0.0.0.0:7003", "--advertise=10.77.0.3", *tls, under=on(3))
    wait_for_nodes(tmp_path / "out", 3)


def test_train_over_ssh(job, tmp_path, hosts, tls):
    out = tmp_path / 'it\'s $(out); "here"'
    logs = troupe("train", job, "--out", out, *hosts, *tls).stderr
    assert "[0 host1] troupe: starting at step 0, with 6 trainers on 4 nodes" in logs
    assert "missing ranks: " in logs
    train(job, tmp_path / "alone")
    assert model_in(out) == model_in(tmp_path / "alone")


def test_launch_over_ssh(hosts, tls):
    printed = troupe("launch", *hosts, *tls, "--", FIRST).stdout.splitlines()
    accuracy = subprocess.check_output([FIRST], text=True).splitlines()[-1]
    assert {line for line in printed if "accuracy" in line} == {
        f"[{rank} host{rank % 3 + 1}] {accuracy}" for rank in range(4)
    }


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_is_left_however_the_launcher_ends(job, tmp_path, start, hosts, tls, how):
    launcher = start("train", job, "--out", tmp_path / "out", *ENDLESS, *hosts, *tls)
    wait_for_nodes(tmp_path / "out", 4)
    launcher.send_signal(how)
    assert launcher.wait() == (130 if how == signal.SIGINT else -how)
    wait_until(lambda: not troupe_processes())
    assert result_in(tmp_path / "out")["stop"]["reason"] == "cancelled"


def test_a_host_takes_over_from_a_coordinator_that_is_cut_off(job, tmp_path, start, tls):
    out = tmp_path / "out"
    (tmp_path / "hosts").write_text("host1\nhost2\nhost3\n")
    options = ["--hosts", tmp_path / "hosts", *tls, "--trainers=1", "--failure-timeout=2"]
    launcher = start("train", job, "--out", out, *ENDLESS, *options)
    launcher.wait_to_hear("3 nodes can take over")
    wait_for_nodes(out, 3)
    with partition(1, 2, 3):
        launcher.wait_to_hear("this node has taken over")
        wait_for_nodes(out, 2)
    wait_for_nodes(out, 3)
    assert "[0 host1] troupe: no longer leading" in launcher.said_so_far()
    assert "this rank leads" not in launcher.said_so_far()
    stop_and_compare_with_a_calm_run(launcher, job, out)


def test_mpirun(tls):
    variables = ["-x", f"TROUPE_TLS={tls[1]}", "-x", "TROUPE_COORDINATOR=host1:7004"]
    command = ["mpirun", "--allow-run-as-root", "--host", "host1,host2,host3", "--bind-to", "none", *variables, FIRST]
    printed = subprocess.check_output(command, text=True, timeout=120)
    assert sorted(printed.splitlines()) == sorted(subprocess.check_output([FIRST], text=True).splitlines() * 3)


def test_torchrun(job, tmp_path):
    # Debian's torchrun fails under Python 3.11 unless some stream is redirected.
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        "--master_addr=127.0.0.1",
        "--redirects=1",
        "--tee=1",
        "--no_python",
    ]
    done = subprocess.run(
        [*command, TROUPE, "train", job, "--out", tmp_path / "out"], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    assert "on 2 nodes" in done.stderr
