"""Builds that are stopped, or that meet another."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import Project, executable, extension, wait_until

ANSWER = "import twins; print(twins.answer())"
COMPILER_STAGES = {"trial": "*trial.o", "compile": "*-c*answer.cpp*", "link": "*-o?lib/*"}


@pytest.fixture
def pausing(project, tmp_path):
    """Variables with which the build waits in a stage, once, with its output half written and its pid in a file."""
    pause = executable(
        tmp_path / "pause",
        f'[ -e {tmp_path}/pid ] && exit\necho half >"$1"\necho $$ >{tmp_path}/pid\nexec sleep 600',
    )

    def at(stage):
        if stage == "generator":
            project.edit("pyproject.toml", '"cpu"]', f'"cpu"]\ngenerate = [["{pause}", "{{out}}/half.cpp"]]')
            return {}
        if stage == "wheel":
            hook = f"""
                import os, sys
                def watch(event, arguments):
                    if event == "os.rename" and str(arguments[1]).endswith(".whl"):
                        os.spawnl(os.P_WAIT, "{pause}", "pause", arguments[0])
                sys.addaudithook(watch)
            """
            return {"PYTHONPATH": Project(tmp_path / "site").write({"sitecustomize.py": hook}).root}
        script = f'for last; do :; done\ncase "$*" in {COMPILER_STAGES[stage]}) {pause} "$last";; esac\nexec c++ "$@"'
        return {"CXX": executable(tmp_path / "bin/cxx", script)}

    return at


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
@pytest.mark.parametrize("stage", ["generator", *COMPILER_STAGES, "wheel"])
@pytest.mark.wide(signal.SIGINT)
def test_a_stopped_build_leaves_nothing_running_and_the_next_is_right(project, cpu, pausing, tmp_path, stage, how):
    project.fixture("twins")
    variables, before, pid = pausing(stage), project.snapshot(), tmp_path / "pid"
    with subprocess.Popen(
        [sys.executable, "-m", "hipext", "build", project.root],
        env={**os.environ, **variables, "TMPDIR": tmp_path},
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as build:
        wait_until(lambda: pid.exists() and pid.read_text())
        os.killpg(build.pid, how)
        assert b"Traceback" not in build.communicate()[1]
    wait_until(lambda: not os.path.exists(Path("/proc", pid.read_text().strip(), "exe")))
    assert not list(project.root.glob("dist/*.whl" if how == signal.SIGKILL else "dist/*"))
    assert project.snapshot() == before
    assert project.build(**variables).python(ANSWER) == "42"


@pytest.mark.wide("cuda", "cpu")
def test_two_builds_of_one_tree_compile_once(project, backend):
    project.fixture("twins")
    with ThreadPoolExecutor() as pool:
        wheels = list(pool.map(lambda _: project.build(), range(2)))
    assert sorted("csrc/answer.cpp" in wheel.compiled for wheel in wheels) == [False, True]
    assert list(project.root.glob("dist/*")) == [wheels[0].path]
    assert wheels[0].python(ANSWER) == "42"


def test_two_backends_of_one_tree_at_once(project, cuda):
    project.fixture("twins")
    with ThreadPoolExecutor() as pool:
        wheels = list(pool.map(lambda name: project.build("--backend", name), ["cuda", "cpu"]))
    assert [sum(name.endswith(".so") for name in wheel.names()) for wheel in wheels] == [2, 1]


def test_a_header_that_is_saved_during_the_compile_is_compiled_again(project, cpu, tmp_path):
    header = project.configure(extension(sources=["a.cpp"], more='backends = ["cpu"]')).root / "a.h"
    project.write({"a.cpp": '#include "a.h"\n', "a.h": "int before;\n"})
    editor = executable(tmp_path / "editor", f'"$@" && case "$*" in *a.cpp*) echo "int after;" >{header};; esac')
    assert b"before" in project.build("--launcher", editor).read(".so")
    assert b"after" in project.build("--launcher", editor).read(".so")
