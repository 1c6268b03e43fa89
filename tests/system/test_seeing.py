"""TensorBoard's files, the report, and watching from another process."""

import signal
import time
from html.parser import HTMLParser

import pytest
from support import (
    ENDLESS,
    address_of,
    events_in,
    result_in,
    sets,
    stop_and_compare_with_a_calm_run,
    train,
    troupe,
    wait_for_nodes,
    wait_until,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


class Page(HTMLParser):
    def __init__(self, out):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed((out / "report.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def test_tensorboard_reads_what_the_log_has_even_after_going_back_to_a_checkpoint(job, tmp_path):
    out = tmp_path / "out"
    train(job, out, *sets("steps=30", "listeners.checkpoint.every_steps=20"))
    (out / "checkpoints/step-00000030.ckpt").unlink()
    train(job, out, "--resume")
    board = EventAccumulator(str(out)).Reload()
    for tag, kind, field in [("train/loss", "step", "loss"), ("validation/accuracy", "validation", "accuracy")]:
        logged = [(event["step"], pytest.approx(event[field])) for event in events_in(out) if event["event"] == kind]
        assert [(point.step, point.value) for point in board.Scalars(tag)] == logged


def test_the_report_stands_alone_and_keeps_text_as_text(job, tmp_path):
    out = tmp_path / "<img src=x onerror=1>&amp;"
    train(job, out)
    during = (out / "report.html").read_text()
    troupe("report", out)
    assert (out / "report.html").read_text() == during
    log = out / "metrics.jsonl"
    log.write_text(log.read_text().replace("accuracy", "<script>").replace("3 epochs", "<iframe>"))
    troupe("report", out)
    page = Page(out)
    assert all(text in page.text for text in [out.name, "Validation <script>", "<iframe>", "Where the time went"])
    assert "svg" in page.tags
    assert not page.tags & {"img", "script", "iframe", "link"}
    assert not page.attributes & {"src", "href"}
    assert "metrics.jsonl" in troupe("report", tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("topology", "section"),
    [
        ("{type='parameter_server',in_flight=2}", "Staleness"),
        ("{type='population',members=4,interval=8,search={optimizer.lr={min=1e-4,max=1}}}", "Lineage"),
    ],
)
def test_the_report_shows_what_a_topology_has(job, tmp_path, topology, section):
    train(job, tmp_path / "out", *sets(f"topology={topology}"))
    assert section in Page(tmp_path / "out").text


def test_watchers_come_and_go_and_the_report_follows_a_loss(job, tmp_path, start):
    out = tmp_path / "out"
    coordinator = start("train", job, "--out", out, *ENDLESS, "--listen=127.0.0.1:0", "--nodes=2", "--trainers=1")
    address = address_of(coordinator)
    worker = start("join", address, "--trainers=1")
    wait_for_nodes(out, 2)
    watchers = [start("watch", address) for _ in range(3)]
    killed, frozen, staying = watchers
    for watcher in watchers:
        watcher.wait_to_hear("loss")
    time.sleep(3)  # past the first heartbeat
    killed.kill()
    frozen.send_signal(signal.SIGSTOP)
    wait_for_nodes(out, 2)
    worker.kill()
    wait_until(lambda: (out / "report.html").exists() and "was lost" in Page(out).text)
    stop_and_compare_with_a_calm_run(coordinator, job, out)
    assert staying.wait() == 130
    assert "cancelled" in staying.said()
    assert [bool(node.get("cause_of_loss")) for node in result_in(out)["nodes"]].count(True) == 1
