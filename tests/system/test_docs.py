"""Runs the manual's commands and compiles its snippets, page by page, against an installed Troupe.

Each page starts in an empty folder with a copy of examples/, and its blocks run in order. Comments that a reader does
not see steer this. All but the first apply to the block that follows them:

    <!-- run: COMMAND -->        Runs a command, for example to make the reader's own files.
    <!-- file: NAME -->          Saves the block for later commands.
    <!-- from: PATH -->          The block quotes this file of the repository, which the build checks.
    <!-- given: DECLARATIONS --> Declares what a C++ snippet uses. It may open a namespace for the snippet.
    <!-- shortened: OPTIONS -->  Adds options to each `troupe train`, so that it ends soon.
    <!-- not run: REASON -->     The commands need something that CI lacks, so only their syntax is checked.

Other C++ is run if it has a `main`. If not, it is compiled: as it is if it has an #include, or else as a function.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import tomllib
from support import BUILD, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PART = re.compile(
    r"<!-- (?P<mark>[a-z ]+): (?P<value>.*?) -->|^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```", re.S | re.M
)
MARKS = {"run", "file", "from", "given", "shortened", "not run"}
COMPILE = "c++ -std=c++20 $(pkg-config --cflags troupe)"
HEADERS = "#include <iostream>\n#include <thread>\n#include <troupe/troupe.hpp>\n"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True, capture_output=True)
    shutil.copytree(ROOT / "examples", prefix / "examples", ignore=shutil.ignore_patterns("data"))
    subprocess.run([sys.executable, prefix / "examples/make_data.py", prefix / "examples/data"], check=True)
    return prefix


@pytest.fixture
def shell(installed, tmp_path):
    shutil.copytree(installed / "examples", tmp_path / "examples")
    environment = os.environ | {
        "PATH": f"{installed}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": f"{installed}/lib/pkgconfig",
        "CMAKE_PREFIX_PATH": str(installed),
        "LD_LIBRARY_PATH": f"{installed}/lib",
        "ROOT": str(ROOT),
    }

    def run(script, given=""):
        command = ["bash", "-eo", "pipefail", "-c", script]
        done = subprocess.run(
            command, input=given, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, f"{script}\n{given}\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"

    return run


def check_cpp(shell, code, marks):
    if "int main(" in code:
        shell(f"{COMPILE} -xc++ - -o program $(pkg-config --libs troupe) && ./program", code)
    else:
        given = marks.get("given", "")
        if given.endswith("{"):
            code += "}"
        elif "#include" not in code:
            code = f"auto f() {{\n{code}}}"
        shell(f'{COMPILE} -I"$ROOT" -fsyntax-only -xc++ -', f"{HEADERS}{given}\n{code}")


def check_commands(shell, code, marks):
    if options := marks.get("shortened"):
        code = f'troupe() {{ [[ $1 != train ]] || set -- "$@" {options}; command troupe "$@"; }}\n{code}'
    shell(code)


def check_block(shell, language, code, marks):
    if name := marks.get("file"):
        shell(f"mkdir -p $(dirname {name}) && cat > {name}", code)
    elif path := marks.get("from"):
        assert " ".join(code.split()) in " ".join((ROOT / path).read_text().split()), f"{path} does not have\n{code}"
    elif "not run" in marks:
        shell({"sh": "bash -n", "python": "python -c 'import ast; ast.parse(open(0).read())'"}[language], code)
    elif language == "cpp":
        check_cpp(shell, code, marks)
    elif language == "sh":
        check_commands(shell, code, marks)
    elif language == "python":
        shell("python -", code)
    elif language in ("toml", "json"):
        assert (tomllib if language == "toml" else json).loads(code)
    else:
        assert language in ("text", "cmake"), f"a block needs a language that is known here:\n{code}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_work(page, shell):
    marks = {}
    for part in PART.finditer(page.read_text()):
        if part["mark"] is None:
            check_block(shell, part["language"], textwrap.dedent(part["code"]), marks)
            marks = {}
        elif part["mark"] == "run":
            shell(part["value"])
        else:
            assert part["mark"] in MARKS
            marks[part["mark"]] = part["value"]


def prose_of(page):
    return PART.sub("", page.read_text())


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def test_an_integer_input_of_a_trained_onnx_model_is_served_as_the_tutorial_says(shell):
    shell("""
        python -c "if True:
            import numpy, torch
            numpy.save('x', numpy.arange(8) % 4)
            torch.onnx.export(torch.nn.Embedding(4, 4), torch.arange(2), 'net.onnx')"
        echo 'steps = 1
            data = { format = "npy", train = { inputs = "x.npy", labels = "x.npy" } }
            model = { onnx = "net.onnx", loss = "cross_entropy" }' > job.toml
        troupe train job.toml --out run
    """)
    program = """
        #include <troupe/troupe.hpp>
        int main() {
          const troupe::Weights weights = troupe::load_weights("run");
          const troupe::Predictor predictor(weights);
          troupe::Batch batch(predictor.columns(), 1);
          batch.integers("input")[0] = 3;
          return predictor.outputs(batch)[0] == weights["weight"][12] ? 0 : 1;
        }
    """
    check_cpp(shell, program, {})
