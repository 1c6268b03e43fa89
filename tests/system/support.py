import json
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TROUPE_BUILD", ROOT / "build"))
TROUPE = str(BUILD / "bin" / "troupe")

SMALL_JOB = """
epochs = 3
batch = 32

[data]
format = "npy"
train = { inputs = "train_x.npy", labels = "train_y.npy" }
validation = { inputs = "validation_x.npy", labels = "validation_y.npy" }

[model]
loss = "cross_entropy"
layers = [
  { type = "flatten" },
  { type = "linear", out = 16 },
  { type = "relu" },
  { type = "linear", out = 3 },
]

[optimizer]
lr = 0.01

[topology]
portions = 4
"""


def troupe(*arguments, status=0, **options):
    done = subprocess.run([TROUPE, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == status, done.stderr
    return done


def sets(*changes):
    return [f"--set={change}" for change in changes]


def train(job, out, *arguments, status=0):
    troupe("train", job, "--out", out, *arguments, status=status)
    return result_in(out)


def result_in(out):
    return json.loads((out / "result.json").read_text())


def model_in(out):
    return (out / "model.safetensors").read_bytes()


def events_in(out):
    log = out / "metrics.jsonl"
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [json.loads(line) for line in lines]


def step_in(out):
    return max((event["step"] for event in events_in(out)), default=0)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


def children_of(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


ENDLESS = sets("epochs=1000000000", "listeners.progress=false", "listeners.checkpoint.best=''")


def latest_step_event(out):
    log = out / "metrics.jsonl"
    if not log.exists():
        return {"step": 0, "nodes": 0}
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 8192))
        events = [json.loads(line) for line in file.read().split(b"\n")[1:-1]]
    return next((event for event in reversed(events) if event["event"] == "step"), {"step": 0, "nodes": 0})


def wait_for_nodes(out, count):
    """Until a step that has not yet been logged is taken by that many nodes."""
    since = latest_step_event(out)["step"]
    wait_until(lambda: (event := latest_step_event(out))["step"] > since and event["nodes"] == count)


class Background(subprocess.Popen):
    """A process whose standard error goes to a file: it would block on a pipe that the test is not reading."""

    def __init__(self, command, **options):
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.heard = 0
        super().__init__(command, **{"stderr": self.log} | options)

    def wait(self, timeout=300):
        return super().wait(timeout)

    def said_so_far(self):
        return os.pread(self.log.fileno(), os.fstat(self.log.fileno()).st_size, 0).decode(errors="replace")

    def said(self):
        """All of it, once the process has ended."""
        self.wait()
        return self.said_so_far()

    def wait_to_hear(self, pattern):
        """The next match, after the one that was last waited for."""
        match = wait_until(lambda: re.compile(pattern).search(self.said_so_far(), self.heard))
        self.heard = match.end()
        return match

    def end(self):
        self.kill()
        print(*self.args, self.said()[-4000:])
        self.log.close()


def address_of(coordinator):
    return coordinator.wait_to_hear(r"waiting at (\S+)\s")[1]


def stop_and_compare_with_a_calm_run(coordinator, job, out, *changes):
    coordinator.send_signal(signal.SIGINT)
    assert coordinator.wait() == 130
    result = result_in(out)
    calm = train(job, out.parent / "calm", *ENDLESS, *changes, f"--set=steps={result['steps']}", "--trainers=1")
    assert model_in(out) == model_in(out.parent / "calm")
    assert result["samples"] == calm["samples"]
    return result
