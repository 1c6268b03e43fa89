"""Edge lists as other programs write them, rankings, and the sizes in their jobs."""

import json
from pathlib import Path

import numpy as np
import pytest
import tomllib
from support import train, troupe

CASES = Path(__file__).parent / "cases"


@pytest.mark.parametrize(
    "edges",
    [
        "edge-list-columns/with-id.csv",
        "edge-list-columns/from-r.txt",
        "edge-list-columns/graph.mtx",
        "networkx-edge-list/edges.txt",
    ],
)
def test_an_edge_list_gives_its_own_nodes(tmp_path, edges):
    train(
        (CASES / edges).parent / "job.toml",
        tmp_path,
        f"--set=data.train={CASES / edges}",
        "--set=topology.type=parameter_server",
    )
    troupe("export", "--weights", tmp_path, "--out", tmp_path / "nodes.txt", "--word2vec", "embedding")
    assert sorted(np.loadtxt(tmp_path / "nodes.txt", skiprows=1)[:, 0]) == [100, 101, 102, 103, 104]


def test_queries_without_a_relevant_candidate_are_not_scored():
    case = CASES / "ranking-without-relevant"
    scores = json.loads(troupe("eval", case / "job.toml", "--weights", case / "weights.safetensors").stdout)
    assert (scores["accuracy"], scores["loss"]) == (0.5, 0.5)


def test_a_blank_line_among_the_nodes_to_predict_is_refused(jobs, tmp_path):
    train(jobs / "graph_sage.toml", tmp_path, "--set=steps=1")
    (tmp_path / "nodes.txt").write_text("1\n\n2\n")
    done = troupe(
        "predict", jobs / "graph_sage.toml", "--weights", tmp_path, "--input", tmp_path / "nodes.txt", status=2
    )
    assert "nodes.txt:3: the line before it is blank" in done.stderr


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("sparse_linear", "data.features"),
        ("sparse_linear", "model.classes"),
        ("perceptron", "data.features"),
        ("click", "data.dense.price"),
        ("click", "model.width"),
        ("deepwalk", "data.walks"),
        ("deepwalk", "data.length"),
        ("deepwalk", "data.noise"),
        ("deepwalk", "model.width"),
        ("graph_sage", "data.features"),
        ("graph_sage", "data.fan_outs"),
        ("graph_sage", "model.width"),
        ("graph_sage", "model.classes"),
    ],
)
def test_a_huge_size_is_refused_by_key(jobs, tmp_path, name, key):
    size = "[2000000000, 2]" if key == "data.fan_outs" else "2000000000"
    said = troupe("train", jobs / f"{name}.toml", "--out", tmp_path, f"--set={key}={size}", status=2).stderr
    assert key in said
    assert "2000000000" in said


def test_without_its_job_a_model_of_a_graph_asks_for_the_graph(jobs, tmp_path):
    train(jobs / "graph_sage.toml", tmp_path, "--set=steps=1")
    (tmp_path / "nodes.txt").write_text("1\n2\n")
    arguments = ["--weights", tmp_path, "--input", tmp_path / "nodes.txt"]
    assert "data.edges and data.nodes" in troupe("predict", *arguments, status=2).stderr
    data = tomllib.loads((jobs / "graph_sage.toml").read_text())["data"]
    files = [f"--set=data.{key}={jobs / data[key]}" for key in ["edges", "nodes"]]
    assert (
        troupe("predict", *files, *arguments).stdout == troupe("predict", jobs / "graph_sage.toml", *arguments).stdout
    )
