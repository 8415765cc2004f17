"""`hipext run` as a wrapper of any command."""

import signal
import subprocess
import sys

import pytest

from tests.support import hipext, run

RUN = [sys.executable, "-m", "hipext", "run"]


def test_streams_arguments_and_status_are_the_commands_own():
    script = 'cat; printf "[%s]" "$@"; echo oops >&2; exit 7'
    command = [*RUN, "--", "sh", "-c", script, "sh", "a b", "--json", "--", ""]
    result = subprocess.run(command, input=b"\xff\n", capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (7, b"\xff\n[a b][--json][--][]", b"oops\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGPIPE])
def test_a_signal_ends_it_as_it_would_the_command(number):
    assert subprocess.run([*RUN, "--", "sh", "-c", f"kill -{int(number)} $$"]).returncode == -number


def test_a_command_that_cannot_be_run():
    result = subprocess.run([*RUN, "--", "train.py"], capture_output=True, text=True)
    assert result.returncode == 127
    assert "Try `hipext run -- python train.py`" in result.stderr
    assert "name a command" in hipext("run", fails=True).stderr


def test_settings_reach_the_command_and_a_wrong_one_stops_it(tmp_path):
    script = 'echo "$HIPEXT_ARCHS/$HIPEXT_JOBS/$HIPEXT_BUILD_DIR"'
    words = ["--archs", "gfx942", "--archs", "gfx1100", "--jobs", "3", "--build-dir", "b", "--", "sh", "-c", script]
    assert hipext("run", *words, cwd=tmp_path).stdout == f"gfx942 gfx1100/3/{tmp_path}/b\n"
    assert "must be a whole number" in hipext("run", "--jobs", "many", "--", "true", fails=True).stderr


def test_a_python_without_torch_imports_nothing_more(under_run):
    code = "import sys; print(sorted(set(sys.modules) - {'sitecustomize'}), sys.path)"
    assert under_run("-c", code).stdout == run(sys.executable, "-c", code).stdout


def test_the_users_sitecustomize_still_runs_also_under_two_runs(under_run, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')\nvalue = 1\n")
    code = "import sitecustomize; print(sitecustomize.value)"
    result = under_run("-m", "hipext", "run", "--", sys.executable, "-u", "-c", code, PYTHONPATH=tmp_path)
    assert result.stdout.split()[-2:] == ["mine", "1"]
    assert not result.stderr
