"""A host outside the checkout builds against Troupe, and trains its own model."""

import os
import re
import shutil
import subprocess

from support import BUILD, ROOT


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_and_run_host(folder, finding, *options):
    shutil.copy(ROOT / "examples/own_model.cpp", folder)
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(host CXX)
        {finding}
        add_executable(host own_model.cpp)
        target_link_libraries(host PRIVATE troupe::troupe)
    """)
    output_of("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *options)
    output_of("cmake", "--build", folder / "build", "--target", "host", "--parallel", len(os.sched_getaffinity(0)))
    assert output_of(folder / "build/host") == "slope 3, offset -2\n"


def test_the_installed_package(tmp_path):
    output_of("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    build_and_run_host(tmp_path, "find_package(troupe 0.1 REQUIRED)", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix")
    assert output_of(tmp_path / "prefix/bin/troupe", "--version").startswith("troupe ")


def test_the_c_example_through_pkg_config(tmp_path):
    output_of("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    shutil.copy(ROOT / "examples/from_c.c", tmp_path)
    paths = {"PKG_CONFIG_PATH": f"{tmp_path}/prefix/lib/pkgconfig", "LD_LIBRARY_PATH": f"{tmp_path}/prefix/lib"}
    script = "cc -std=c99 -pedantic-errors from_c.c $(pkg-config --cflags --libs troupe) -lm && ./a.out"
    printed = output_of("sh", "-c", script, cwd=tmp_path, env=os.environ | paths)
    assert printed.endswith("(0, 1) is above and (0, 0) is below\n")


def test_fetching_from_git_without_onednn_cuda_or_optimization(tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_BASEDIR", str(tmp_path))
    commit = output_of("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    fetching = f"""
        include(FetchContent)
        FetchContent_Declare(troupe GIT_REPOSITORY file://{ROOT} GIT_TAG {commit})
        FetchContent_MakeAvailable(troupe)
    """
    build_and_run_host(
        tmp_path,
        fetching,
        "-DTROUPE_WITH_ONEDNN=OFF",
        "-DTROUPE_WITH_CUDA=OFF",
        "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache",
        "-DCMAKE_BUILD_TYPE=Debug",
        "-DCMAKE_CXX_FLAGS_DEBUG=-O0",
    )
    # Without optimization, two classes of one name share their inline functions, and a built-in network may crash.
    shutil.copy(ROOT / "examples/first.cpp", tmp_path / "own_model.cpp")
    output_of("cmake", "--build", tmp_path / "build", "--target", "host")
    assert float(output_of(tmp_path / "build/host").split()[-1]) > 0.95


def test_the_debian_package(tmp_path):
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("troupe_*.deb")
    contents = output_of("dpkg-deb", "--contents", package)
    for name in ["usr/bin/troupe", "usr/include/troupe/troupe.hpp", "libtroupe.so.0.2", "troupe-config.cmake"]:
        assert name in contents
    assert "libtroupe_cuda" not in contents
    assert "libcaf-core" in output_of("dpkg-deb", "--field", package, "Depends")


def test_the_archive_trains_and_links_after_it_has_moved(tmp_path):
    output_of("tar", "-C", tmp_path, "-xf", output_of(ROOT / "scripts/pack", tmp_path).strip())
    (unpacked,) = (path for path in tmp_path.iterdir() if path.is_dir())
    moved = unpacked.rename(tmp_path / "moved")
    found = re.findall(r"(\S+) => (\S+)", output_of("ldd", moved / "bin/troupe"))
    outside = {name for name, path in found if not path.startswith(str(moved))}
    outside -= {path.name for path in moved.glob("lib/troupe/fallback/*")}
    # The system's own OpenSSL brings what it needs, such as zstd.
    outside -= set(re.findall(r"(\S+) =>", output_of("ldd", dict(found)["libssl.so.3"])))
    assert {name.split(".")[0] for name in outside} - {"libpthread"} == {"libm", "libstdc++", "libgcc_s"}
    assert not dict(found)["libssl.so.3"].startswith(str(moved))
    assert not list(moved.glob("lib/**/libpthread*"))
    assert "libcaf-core" in " ".join(path.name for path in moved.glob("share/doc/troupe/notices/*"))
    job = moved / "share/troupe/mlp.toml"
    assert "/usr" not in job.read_text()
    output_of(moved / "bin/troupe", "train", job, "--set=steps=10", "--out", tmp_path / "run")
    build_and_run_host(tmp_path, "find_package(troupe REQUIRED)", f"-DCMAKE_PREFIX_PATH={moved}")


def test_a_build_without_onednn_must_be_asked_for(tmp_path):
    options = ["-DTROUPE_WITH_CUDA=OFF", "-DCMAKE_DISABLE_FIND_PACKAGE_OneDNN=ON"]
    done = subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path, *options], capture_output=True, text=True)
    needs_onednn = os.uname().machine == "x86_64"
    assert (done.returncode != 0, "-DTROUPE_WITH_ONEDNN=OFF" in done.stderr) == (needs_onednn, needs_onednn)


def test_the_library_exports_only_its_api():
    symbols = output_of("nm", "--dynamic", "--defined-only", "--demangle", BUILD / "lib/libtroupe.so").splitlines()
    assert any("troupe::Runtime::start" in symbol for symbol in symbols)
    in_c = {symbol.split()[-1] for symbol in symbols if " T troupe_" in symbol}
    assert in_c == set(re.findall(r"(troupe_[a-z_]+)\((?!\*)", (ROOT / "include/troupe/troupe.h").read_text()))
    symbols = [symbol for symbol in symbols if symbol.split()[-1] not in in_c]
    assert [symbol for symbol in symbols if "troupe::" not in symbol or "caf::" in symbol or "Actor" in symbol] == []
