"""Precompiled headers, pruning and `hipext merge`, when they are stopped or meet each other."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.small_torch import served, three_files, use_small_torch
from tests.support import Project, executable, hipext, wait_until
from tests.wheels.samples import sample_wheel


@pytest.fixture
def cache(cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    use_small_torch(tmp_path, monkeypatch)


@contextmanager
def paused(tmp_path, *words, **variables):
    """A hipext that has made the file `paused`, and goes on when that is removed."""
    with subprocess.Popen(
        [sys.executable, "-m", "hipext", *words],
        env={**os.environ, **variables, "TMPDIR": tmp_path},
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: (tmp_path / "paused").exists() or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()
        try:
            yield process
        finally:
            (tmp_path / "paused").unlink()
        assert b"Traceback" not in process.communicate()[1]


def pause_once(tmp_path):
    script = f"mkdir {tmp_path}/once || exit 0\ntouch {tmp_path}/paused\n"
    return executable(tmp_path / "pause", script + f"while [ -e {tmp_path}/paused ]; do sleep 0.1; done")


def compiler_that_pauses(tmp_path, pattern):
    return executable(tmp_path / "bin/cxx", f'case "$*" in {pattern}) {pause_once(tmp_path)};; esac\nexec c++ "$@"')


MAKING, USING = "*c++-header*.part", "*a.cpp*-Winvalid-pch*"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
def test_a_build_that_is_stopped_while_it_makes_a_header(project, cache, tmp_path, how):
    compiler = compiler_that_pauses(tmp_path, MAKING)
    with paused(tmp_path, "build", three_files(project).root, CXX=compiler) as build:
        os.killpg(build.pid, how)
        assert build.wait() != 0
    wheel = project.build(CXX=compiler)
    assert (wheel.answer, *served(wheel)) == (100, 3, 1)


def test_two_projects_at_once_make_one_header(cache, tmp_path):
    projects = [three_files(Project(tmp_path / name)) for name in ("first", "second")]
    with ThreadPoolExecutor() as pool:
        wheels = list(pool.map(Project.build, projects))
    assert [wheel.answer for wheel in wheels] == [100, 100]
    assert sorted(map(served, wheels)) == [(3, 0), (3, 1)]


@pytest.mark.parametrize("moment", [MAKING, USING], ids=["making", "using"])
def test_the_caches_are_emptied_under_a_running_build(project, cache, tmp_path, moment):
    compiler = compiler_that_pauses(tmp_path, moment)
    with paused(tmp_path, "build", three_files(project).root, CXX=compiler, MAX_JOBS="1") as build:
        hipext("clean")
        assert "is in use" in hipext("clean", project.root).stdout
    assert build.returncode == 0
    [journal] = project.root.glob("build/hipext/*/precompiled.log")
    assert sorted(line.split()[0] for line in journal.read_text().splitlines()) == ["made", "used", "used", "used"]
    wheel = project.build(CXX=compiler)
    assert (wheel.answer, wheel.compiled) == (100, set())


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL, None], ids=["SIGINT", "SIGKILL", "overlap"])
def test_a_merged_wheel_appears_whole_or_not_at_all(tmp_path, how):
    wheels = [sample_wheel(tmp_path, torch) for torch in ("2.14.1+cu130", "2.14.1+rocm7.2")]
    hook = f"""
        import os, sys
        def watch(event, arguments):
            if event == "os.rename" and str(arguments[1]).endswith(".whl"):
                os.spawnl(os.P_WAIT, "{pause_once(tmp_path)}", "pause")
        sys.addaudithook(watch)
    """
    site, out = Project(tmp_path / "site").write({"sitecustomize.py": hook}).root, tmp_path / "out"
    with paused(tmp_path, "merge", *wheels, "--out", out, PYTHONPATH=site) as merge:
        if how:
            os.killpg(merge.pid, how)
            merge.wait()
        assert not list(out.glob("*.whl"))
        hipext("merge", *wheels, "--out", out)
        [merged] = out.glob("*.whl")
        content = merged.read_bytes()
    assert merged.read_bytes() == content and (merge.returncode == 0) == (how is None)
    assert len(list(out.iterdir())) == (2 if how == signal.SIGKILL else 1)
