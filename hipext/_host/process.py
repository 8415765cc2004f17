"""Running short probes."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

_LONGEST_PROBE_SECONDS = 600


def probe(
    command: Sequence[str | Path], *, environ: Mapping[str, str] | None = None, cwd: str | Path | None = None
) -> subprocess.CompletedProcess[str]:
    """A program that is missing or hangs is reported as one that failed. Its messages are in English."""
    try:
        return subprocess.run(
            command,
            env={**(os.environ if environ is None else environ), "LC_ALL": "C"},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_LONGEST_PROBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 127, "", str(error))


def script_command(script: Path) -> list[str]:
    """Runs one of hipext's files by itself, without putting its neighbours on `sys.path`."""
    return [
        sys.executable,
        "-c",
        "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')",
        str(script),
    ]


def last_line(text: str) -> str:
    return (text.strip().splitlines() or ["no output"])[-1]
