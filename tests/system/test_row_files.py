"""Where servers keep their rows when they do not share the coordinator's disk."""

import shutil
import subprocess

import pytest
from support import address_of, result_in, sets, train, troupe

IN_STEP = sets("topology.mode=sync", "listeners.progress=false")


def rows_in(run):
    troupe("export", "--weights", run, "--word2vec=embedding", "--out", run / "rows.txt")
    return sorted((run / "rows.txt").read_text().splitlines())


@pytest.mark.skipif(subprocess.run(["unshare", "-rm", "true"]).returncode != 0, reason="needs a mount namespace")
@pytest.mark.parametrize("names_its_folder", [False, True])
def test_a_server_with_its_own_disk_saves_resumes_and_warm_starts(jobs, tmp_path, start, names_its_folder):
    runs, disk, home = (tmp_path / name for name in ["runs", "disk", "home"])
    for folder in [runs, disk, home]:
        folder.mkdir()
    own_disk = ["unshare", "-rm", "sh", "-c", f'mount --bind {disk} {runs} && exec "$@"', "-"]

    def train_with_server(out, *arguments):
        cluster = ["--listen=127.0.0.1:0", "--nodes=2", "--role=trainer", "--trainers=1", "--copies=1"]
        coordinator = start("train", jobs / "click.toml", "--out", out, *IN_STEP, *cluster, *arguments)
        own = ["--out", out] if names_its_folder else []
        server = start("join", address_of(coordinator), "--role=server", *own, under=own_disk, cwd=home)
        assert [coordinator.wait(), server.wait()] == [0, 0]
        return result_in(out)

    train_with_server(runs / "first", "--set=steps=3")
    train_with_server(runs / "first", "--set=steps=6", "--resume")
    train_with_server(runs / "second", *sets("steps=0", f"model.init={runs}/first"))
    train(jobs / "click.toml", tmp_path / "alone", *IN_STEP, "--set=steps=6")

    kept = disk if names_its_folder else home / "troupe-tables" / runs.relative_to("/")
    assert not list(runs.glob("**/*.rows*"))
    assert not list((home if names_its_folder else disk).iterdir())
    for run in ["first", "second"]:
        shutil.copytree(kept / run / "model.tables", runs / run / "model.tables", dirs_exist_ok=True)
        assert rows_in(runs / run) == rows_in(tmp_path / "alone")


@pytest.mark.skipif(subprocess.run(["unshare", "-rm", "true"]).returncode != 0, reason="needs a mount namespace")
def test_a_coordinator_with_a_copy_of_each_shard_saves_a_whole_model(jobs, tmp_path, start):
    runs, disk = tmp_path / "runs", tmp_path / "disk"
    runs.mkdir()
    disk.mkdir()
    own_disk = ["unshare", "-rm", "sh", "-c", f'mount --bind {disk} {runs} && exec "$@"', "-"]
    job = [jobs / "click.toml", *IN_STEP, "--set=steps=3", "--trainers=1"]
    coordinator = start("train", *job, "--out", runs / "run", "--listen=127.0.0.1:0", "--nodes=2")
    other = start("join", address_of(coordinator), "--trainers=1", under=own_disk, cwd=disk)
    assert [coordinator.wait(), other.wait()] == [0, 0]
    troupe("train", *job, "--out", tmp_path / "alone")
    assert rows_in(runs / "run") == rows_in(tmp_path / "alone")
