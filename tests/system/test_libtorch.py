"""One LibTorch module on Fashion-MNIST."""

import os
import socket
import subprocess

import pytest
from support import BUILD, ROOT, events_in, model_in, wait_for_nodes

PROGRAM = os.environ.get("TROUPE_LIBTORCH_EXAMPLE", BUILD / "bin/example_libtorch")
POPULATION = "topology={type='population',members=3,interval=100,search={optimizer.lr={min=1e-4,max=1e-2}}}"


def command(out, *changes):
    return [PROGRAM, ROOT / "examples/jobs/mlp.toml", out, "cpu", "steps=400", "listeners.progress=false", *changes]


@pytest.mark.parametrize("topology", ["topology.type=sync", "topology={type='parameter_server'}", POPULATION])
def test_under_each_topology(tmp_path, topology):
    printed = subprocess.check_output(command(tmp_path, topology), text=True, timeout=600)
    assert float(printed.removeprefix("accuracy ")) > 0.78


def test_two_processes_with_one_killed_end_in_the_bits_of_one(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"TROUPE_NODES": "2", "TROUPE_COORDINATOR": f"127.0.0.1:{free.getsockname()[1]}"}
    run = command(tmp_path / "two", "steps=1000")
    nodes = [subprocess.Popen(run, env=os.environ | place | {"TROUPE_RANK": rank}) for rank in "01"]
    try:
        wait_for_nodes(tmp_path / "two", 2)
        nodes[1].kill()
        assert nodes[0].wait(600) == 0
    finally:
        for node in nodes:
            node.kill()
            node.wait()
    assert {event["nodes"] for event in events_in(tmp_path / "two") if event["event"] == "step"} == {1, 2}
    subprocess.run(command(tmp_path / "one", "steps=1000"), check=True, timeout=600)
    assert model_in(tmp_path / "two") == model_in(tmp_path / "one")
