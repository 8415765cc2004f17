"""Child processes that never outlive this one."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_LONGEST_PROBE_SECONDS = 600
# Its input is a pipe that only this process holds, which closes however this process ends, `kill -9` included.
_SUPERVISOR = """\
exec 3<&0 </dev/null
trap : TERM
{ read -r _ <&3; kill -TERM 0; } >/dev/null 2>&1 &
"$@" 3<&-
status=$?
{ kill -KILL $!; wait; } 2>/dev/null
exit $status
"""


@contextmanager
def supervised(command: Sequence[str | Path], **options: Any) -> Iterator["subprocess.Popen[Any]"]:
    """As `Popen`. An exception, or the end of this process, stops the command and all that it started."""
    watched, held = os.pipe()
    with (
        open(watched, "rb") as stdin,
        open(held, "wb") as lifeline,
        subprocess.Popen(
            ["/bin/sh", "-c", _SUPERVISOR, "sh", *command], stdin=stdin, start_new_session=True, **options
        ) as process,
    ):
        try:
            yield process
        except BaseException:
            lifeline.close()
            raise


def probe(
    command: Sequence[str | Path],
    *,
    environ: Mapping[str, str] | None = None,
    cwd: str | Path | None = None,
    seconds: float = _LONGEST_PROBE_SECONDS,
) -> subprocess.CompletedProcess[str]:
    """A program that is missing or hangs is reported as one that failed. Its messages are in English."""
    try:
        with supervised(
            command,
            env={**(os.environ if environ is None else environ), "LC_ALL": "C"},
            cwd=cwd,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                output = process.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)  # A program that hangs in a driver may not heed SIGTERM.
                raise
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 127, "", str(error))
    return subprocess.CompletedProcess(command, process.returncode, *output)


def script_command(script: Path) -> list[str]:
    """Runs one of hipext's files by itself, with neither its neighbours nor the current folder on `sys.path`."""
    return [
        sys.executable,
        "-c",
        "import sys; sys.path[:] = filter(None, sys.path); "
        "import runpy; runpy.run_path(sys.argv.pop(1), run_name='__main__')",
        str(script),
    ]


def last_line(text: str) -> str:
    return (text.strip().splitlines() or ["no output"])[-1]
