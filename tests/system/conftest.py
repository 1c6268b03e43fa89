import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, SMALL_JOB, TROUPE, Background


@pytest.fixture
def job(tmp_path):
    """A job file beside its data: 6x6 images of two channels, in three classes that can be learnt."""
    random = np.random.default_rng(0)
    for split, count in [("train", 500), ("validation", 100)]:
        labels = random.integers(3, size=count)
        inputs = random.normal(size=(count, 2, 6, 6)).astype(np.float32)
        inputs[np.arange(count), 0, labels] += 2
        np.save(tmp_path / f"{split}_x.npy", inputs)
        np.save(tmp_path / f"{split}_y.npy", labels)
    (tmp_path / "job.toml").write_text(SMALL_JOB)
    return tmp_path / "job.toml"


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """The example jobs, beside their data."""
    folder = tmp_path_factory.mktemp("examples")
    subprocess.run([sys.executable, ROOT / "examples/make_data.py", folder / "data"], check=True)
    return shutil.copytree(ROOT / "examples/jobs", folder / "jobs")


@pytest.fixture
def start():
    """Starts troupe in the background, and ends whatever is left when the test does."""
    processes = []

    def start_one(*arguments, under=(), **options):
        options = {"start_new_session": True} | options
        processes.append(Background([*under, TROUPE, *map(str, arguments)], **options))
        return processes[-1]

    yield start_one
    for process in processes:
        process.end()
