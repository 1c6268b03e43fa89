"""Who may join a run, and what strangers on its port cannot do."""

import contextlib
import random
import socket
import struct
from pathlib import Path

import pytest
from support import (
    ENDLESS,
    TROUPE,
    address_of,
    model_in,
    sets,
    stop_and_compare_with_a_calm_run,
    train,
    troupe,
    wait_for_nodes,
)

PARCEL = 0x54525031


@pytest.fixture
def tls(tmp_path):
    troupe("certs", tmp_path / "tls")
    return tmp_path / "tls"


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def test_certs_keeps_the_key_private_and_never_overwrites(tls):
    assert (tls / "node.key").stat().st_mode & 0o077 == 0
    assert "already exists" in troupe("certs", tls, status=2).stderr


def test_only_holders_of_the_clusters_certificate_join(job, tmp_path, start, tls):
    large = sets("model.layers[1].out=40000", "steps=3")
    coordinator = start(
        "train", job, "--out", tmp_path / "out", *large, "--listen=127.0.0.1:0", "--nodes=3", "--tls", tls
    )
    address = address_of(coordinator)
    other = tmp_path / "other"
    troupe("certs", other)
    assert "it uses TLS" in troupe("join", address, status=2).stderr
    assert "certificate verify failed" in troupe("join", address, "--tls", other, status=2).stderr
    # Knowing the authority's public certificate is not enough.
    (other / "ca.pem").write_bytes((tls / "ca.pem").read_bytes())
    assert "unknown ca" in troupe("join", address, "--tls", other, status=2).stderr
    for cause in ["wrong version number", "unknown ca", "certificate verify failed"]:
        coordinator.wait_to_hear(f"refused a node at 127.0.0.1: TLS failed .*{cause}")

    nodes = [coordinator, *(start("join", address, "--tls", tls) for _ in range(2))]
    assert [node.wait() for node in nodes] == [0, 0, 0]
    train(job, tmp_path / "alone", *large)
    assert model_in(tmp_path / "out") == model_in(tmp_path / "alone")


def test_a_node_with_tls_and_one_of_another_protocol_are_told(job, tmp_path, start, tls):
    address = address_of(start("train", job, "--out", tmp_path / "out", "--listen=127.0.0.1:0", "--nodes=2"))
    assert "TLS failed" in troupe("join", address, "--tls", tls, status=2).stderr
    greeting = struct.pack("<IQQQdBQ", 999, 1, 5, 0, 10, 0, 0)
    with connect(address) as caller:
        caller.sendall(struct.pack("<II", PARCEL, len(greeting)) + greeting)
        assert b"protocol version 999" in caller.makefile("rb").read()


def status_of(process, field):
    line = next(line for line in Path(f"/proc/{process.pid}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1])


@pytest.mark.parametrize("secure", [False, True])
def test_garbage_huge_frames_and_idle_connections_do_no_harm(job, tmp_path, start, tls, secure):
    out = tmp_path / "out"
    options = ["--trainers=1", *(["--tls", tls] if secure else [])]
    coordinator = start("train", job, "--out", out, *ENDLESS, "--listen=127.0.0.1:0", "--nodes=2", *options)
    address = address_of(coordinator)
    start("join", address, *options)
    wait_for_nodes(out, 2)
    reserved_kib = status_of(coordinator, "VmPeak")

    chance = random.Random(0)
    frames = [struct.pack("<II", PARCEL + kind, size) for kind in range(6) for size in [0, 45, 2**32 - 1]]
    for opening in [*frames, b"GET / HTTP/1.0\r\n\r\n", b"\x16\x03\x01\xff\xff", *[b""] * 30]:
        with connect(address) as stranger, contextlib.suppress(ConnectionError):
            stranger.sendall(opening + chance.randbytes(chance.randrange(2000)))
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(address)) for _ in range(400)]
        start("join", address, *options)
        wait_for_nodes(out, 3)
        assert len(list(Path(f"/proc/{coordinator.pid}/fd").iterdir())) < 300
        assert idle[-1].recv(1) == b""
    assert status_of(coordinator, "VmPeak") < reserved_kib + 1_000_000
    assert stop_and_compare_with_a_calm_run(coordinator, job, out)["repeated_steps"] == 0


def test_launch_hands_its_tls_folder_on(job, tmp_path):
    command = [
        "launch",
        "--processes=2",
        "--tls",
        tmp_path / "absent",
        "--",
        TROUPE,
        "train",
        job,
        "--out",
        tmp_path / "out",
    ]
    assert "absent/ca.pem" in troupe(*command, status=2).stderr
