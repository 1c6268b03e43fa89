"""What a run may write into its folder, and how one that never saved starts again."""

import os
import resource
import shutil

import pytest
from support import ENDLESS, events_in, model_in, result_in, sets, step_in, train, troupe, wait_until

NAMES = [
    "report.html",
    "report.html.partial",
    "result.json",
    "result.json.partial",
    "metrics.jsonl",
    "model.safetensors",
    "model.safetensors.partial",
    "model.ensemble.safetensors",
    "model.members/0.safetensors",
    "model.members",
    "model.tables",
    "replay.toml",
    "checkpoints",
    "checkpoints/best.ckpt",
    "checkpoints/step-00000001.ckpt",
    "report.html/index.html",
]
OWN = '{"event": "login", "note": "the work of a user"}\n'
TOPOLOGIES = [
    "type='sync'",
    "type='parameter_server',mode='sync'",
    "type='local_sgd',replicas=2,period=2",
    "type='gossip',replicas=2",
    "type='population',strategy='restarts',members=2,interval=2,keep=2",
]


def contents(folder):
    return {path: path.is_dir() or path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("name", NAMES)
def test_a_users_own_file_is_never_replaced(job, tmp_path, name):
    out = tmp_path / "out"
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text(OWN)
    before = contents(out)
    for resume in [[], ["--resume"]]:
        assert name.split("/")[0] in troupe("train", job, "--out", out, *resume, status=2).stderr
        assert contents(out) == before


def test_a_link_is_not_written_through(job, tmp_path):
    for name, command in [("metrics.jsonl", ["train", job, "--resume", "--out"]), ("node.key", ["certs"])]:
        out = tmp_path / f"with {name}"
        out.mkdir()
        (out / name).symlink_to(tmp_path / "elsewhere")
        assert name in troupe(*command, out, status=2).stderr
        assert os.listdir(out) == [name]
    assert not (tmp_path / "elsewhere").exists()


def test_other_files_stay_and_a_page_that_replaced_the_report_does_too(job, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    others = [out / name for name in ["notes.html", "events.out.tfevents.1.mine", "data.partial"]]
    for file in others:
        file.write_text(OWN)
    train(job, out, "--resume")
    train(job, out, "--resume", "--set=epochs=4")
    troupe("report", out)
    (out / "report.html").write_text(OWN)
    for command in [["train", job, "--resume", "--out"], ["report"]]:
        assert "report.html is not a run's" in troupe(*command, out, status=2).stderr
    assert [file.read_text() for file in [*others, out / "report.html"]] == [OWN] * 4


def assert_resume_starts_it(job, out, *changes):
    assert "--resume" in troupe("train", job, "--out", out, *changes, status=2).stderr
    assert train(job, out, "--resume", *changes)["stop"]["reason"] == "finished"
    train(job, out.parent / "calm", *changes)
    assert model_in(out) == model_in(out.parent / "calm")
    assert len(events_in(out)) == len(events_in(out.parent / "calm"))


@pytest.mark.parametrize("has_result", [True, False])
def test_resume_starts_a_run_that_was_stopped_in_its_first_round(job, tmp_path, start, has_result):
    out = tmp_path / "out"
    topology = "topology={type='population',strategy='restarts',members=2,interval=100000000,keep=2}"
    process = start("train", job, "--out", out, *ENDLESS, f"--set={topology}")
    wait_until(lambda: events_in(out))
    process.terminate()
    assert process.wait() == 130
    assert result_in(out)["steps"] == 0
    # A host need not write one.
    if not has_result:
        (out / "result.json").unlink()
    assert_resume_starts_it(job, out, *sets(topology, "steps=4"))


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_resume_starts_a_run_whose_first_checkpoint_failed(job, tmp_path, topology):
    out = tmp_path / "out"
    changes = sets(f"topology={{{topology}}}", "steps=4", "model.layers[1].out=1000")

    def room_for_the_model_alone():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 * 76003 + 20000,) * 2)

    troupe("train", job, "--out", out, *changes, status=1, preexec_fn=room_for_the_model_alone)
    assert model_in(out) and not list(out.rglob("*.ckpt"))
    assert_resume_starts_it(job, out, *changes)


def test_resume_starts_a_run_that_was_killed_while_it_wrote(job, tmp_path, start):
    out = tmp_path / "out"
    process = start("train", job, "--out", out, *ENDLESS)
    wait_until(lambda: step_in(out) > 0 and (out / "report.html").exists())
    process.kill()
    process.wait()
    (out / "report.html.partial").write_bytes((out / "report.html").read_bytes()[:100])
    (out / "checkpoints/step-00000007.ckpt.partial").write_bytes(b"TROUPECK")
    assert_resume_starts_it(job, out)
    assert not list(out.rglob("*.partial"))


def test_resume_keeps_a_model_whose_checkpoints_are_gone(job, tmp_path):
    out = tmp_path / "out"
    train(job, out)
    shutil.rmtree(out / "checkpoints")
    for name in ["report.html", "result.json", "metrics.jsonl"]:
        (out / name).unlink()
        before = contents(out)
        assert "has a model but no checkpoint" in troupe("train", job, "--out", out, "--resume", status=2).stderr
        assert contents(out) == before
