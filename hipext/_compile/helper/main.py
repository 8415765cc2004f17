"""Runs one compile command in the quickest way that fits, and otherwise as it stands."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from hipext._compile.helper.clang_passes import run_as_clang
from hipext._compile.helper.files import AS_CLANG, TASKS, RefusedError, note
from hipext._compile.lean.compile import AFTER_PREPROCESSING, LeanCompile, compile_lean, make_lean
from hipext._compile.precompiled.compile import beats_lean_headers, compile_with_headers
from hipext._compile.precompiled.invocation import Invocation


def _precompiled(
    command: list[str], output: str, invocation: Invocation | None, *, is_wanted: bool = False
) -> int | None:
    try:
        if invocation:
            status = compile_with_headers(command, output, invocation, is_wanted=is_wanted)
            note("used", output)
            return status
    except (RefusedError, OSError) as reason:
        with suppress(OSError):
            note("plain", f"{output}: {reason}")
    return None


def _failure_of_lean(command: list[str], output: str, lean: LeanCompile) -> Exception | None:
    try:
        compile_lean(command, output, lean)
    except (RefusedError, OSError) as reason:
        with suppress(OSError):
            note("whole", f"{output}: {reason}")
        return reason
    return None


def _compile(command: list[str], output: str, lean: LeanCompile | None, invocation: Invocation | None) -> int | None:
    """`None` leaves it to the command itself."""
    if not lean or lean.has_failed(output):
        return _precompiled(command, output, invocation)
    if invocation and beats_lean_headers(invocation, output):
        if (status := _precompiled(command, output, invocation, is_wanted=True)) is not None:
            return status
        invocation = None
    if not (failure := _failure_of_lean(command, output, lean)):
        return 0
    # Only the whole headers can tell whose fault the error is, and only their errors are shown.
    if (status := _precompiled(command, output, invocation)) is None:
        status = subprocess.call(command)
    if status == 0 and isinstance(failure, RefusedError):
        lean.remember_failure(output)
    return status


def _finish(command: list[str], status: int | None) -> NoReturn:
    if status is None:
        os.execvp(command[0], command)
    sys.exit(status if status >= 0 else 128 - status)


def main() -> NoReturn:
    command = sys.argv[1:]
    if command[0] == AS_CLANG:
        _finish(command[1:], run_as_clang(command[1], command[2:]))
    tasks = json.loads(Path(TASKS).read_bytes())
    if output := next((word for word in command if word in tasks["lean"] or word in tasks["precompiled"]), None):
        lean = LeanCompile(**tasks["lean"][output]) if output in tasks["lean"] else None
        invocation = Invocation(**tasks["precompiled"][output]) if output in tasks["precompiled"] else None
        if lean and command[0] == AFTER_PREPROCESSING:
            make_lean(command[-1], lean)
            sys.exit(0)
        _finish(command, _compile(command, output, lean, invocation))
    _finish(command, None)
