"""Runs clang-tidy on every source file of the build, skipping those whose inputs have passed before."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-22"
ROOT = Path(__file__).resolve().parent.parent
PASSED = Path.home() / ".cache" / "troupe" / "tidy-passed"


def fingerprint(entry: dict[str, str]) -> str:
    """Covers the flags, the checks, and every file that the source includes, but not where the checkout lies."""
    command = shlex.split(entry["command"])
    flags = command[: min(command.index("-o"), command.index("-c"))]
    listing = subprocess.check_output([*flags, "-M", entry["file"]], cwd=entry["directory"], text=True)
    inputs = shlex.split(listing.replace("\\\n", " ").partition(":")[2])
    digest = hashlib.sha256(
        entry["command"].replace(str(ROOT), "").encode() + subprocess.check_output([TIDY, "--version"])
    )
    for path in [*map(Path, inputs), ROOT / ".clang-tidy", ROOT / "tests" / ".clang-tidy", Path(__file__)]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def compiler_options(entry: dict[str, str]) -> list[str]:
    """clang does not take nvcc's options."""
    if not entry["file"].endswith(".cu"):
        # The files that CMake makes of several sources lie in build/, away from the tests' own checks.
        is_test = Path(entry["file"]).is_relative_to(ROOT / "build" / "tests")
        return ["-p", str(ROOT / "build"), *([f"--config-file={ROOT}/tests/.clang-tidy"] if is_test else [])]
    toolkit = Path(shlex.split(entry["command"])[0]).resolve().parent.parent
    as_cuda = ["-xcuda", f"--cuda-path={toolkit}", "--cuda-host-only", "-Wno-unknown-cuda-version"]
    return ["--", *as_cuda, "-std=c++20", f"-I{ROOT}", f"-I{ROOT}/include"]


def passes(entry: dict[str, str]) -> bool:
    mark = PASSED / fingerprint(entry)
    if mark.exists():
        return True
    result = subprocess.run([TIDY, "--quiet", entry["file"], *compiler_options(entry)], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    mark.touch()
    return True


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    entries = json.loads((ROOT / "build" / "compile_commands.json").read_text())
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, entries)).count(False)
    print(f"clang-tidy: {failures} of {len(entries)} files have findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
