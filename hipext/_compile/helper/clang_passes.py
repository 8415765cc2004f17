"""clang's driver cannot give each of its passes another header or text. So it is asked for them, and they are run."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from hipext._compile.helper.files import CLANG, RefusedError
from hipext._translate.instructions import with_nvidias_results

_QUOTED_WORD = re.compile(r'"((?:\\.|[^"\\])*)"')
_ACTIONS = ("-emit-obj", "-emit-llvm-bc", "-emit-llvm", "-S")
_FOR_THE_PREPROCESSOR = ("-include", "-imacros", "-D", "-U", "-dependency-file", "-MT")

Outcome = tuple[int, bytes]
"""An exit status, and what was said."""


def passes_of(command: Sequence[str], scratch: str) -> list[list[str]]:
    said = subprocess.run([*command, "-###"], env=os.environ | {"TMPDIR": scratch}, capture_output=True)
    lines = [line for line in os.fsdecode(said.stderr).split("\n") if line.startswith(' "')]
    if said.returncode or not lines:
        raise RefusedError("clang does not list its passes")
    return [[re.sub(r"\\(.)", r"\1", word) for word in _QUOTED_WORD.findall(line)] for line in lines]


def reads_the_source(words: Sequence[str]) -> bool:
    return "-cc1" in words and list(words[-3:-1]) in (["-x", "hip"], ["-x", "c++"])


def first_half(words: Sequence[str], action: str, output: str) -> list[str]:
    """The same pass, stopping after `action`."""
    pairs = zip(["", *words], words, strict=False)
    return [output if before == "-o" else action if word in _ACTIONS else word for before, word in pairs]


def second_half(words: Sequence[str], *without: str) -> list[str]:
    """The same pass, without its input, and without the options that only a source needs."""
    dropped = {*_FOR_THE_PREPROCESSOR, *without}
    return [word for before, word in zip(["", *words], words[:-3], strict=False) if not {before, word} & dropped]


def _run(words: Sequence[str]) -> Outcome:
    result = subprocess.run(words, stderr=subprocess.PIPE)
    if result.returncode < 0:  # The driver would have said so.
        result.stderr += f"error: the compiler was stopped: {signal.strsignal(-result.returncode)}\n".encode()
    return result.returncode, result.stderr


def _makes_device_code(words: Sequence[str]) -> bool:
    is_from_source = words[-3:-1] in (["-x", "hip"], ["-x", "hip-cpp-output"])
    return is_from_source and "-fcuda-is-device" in words and "-emit-pch" not in words and bool({*words} & {*_ACTIONS})


def _refusal(words: Sequence[str]) -> Outcome | None:
    """Of PTX that a kernel still reaches once it is optimised. That shows before the slow passes of the back end."""
    status, said = _run([*first_half(words, "-S", os.devnull), "-mllvm", "-stop-after=finalize-isel"])
    return (status, said) if status and b"with 'error' attribute" in said else None


def _run_with_nvidias_results(words: Sequence[str]) -> Outcome:
    """Only a pass that reads the source knows the line of an error in the back end."""
    with tempfile.TemporaryDirectory(prefix="hipext-passes-") as scratch:
        path = Path(scratch, "device.ll")
        # A list of each value's uses would not survive the edits, and `-w` would hide the error below.
        front = [word for word in first_half(words, "-emit-llvm", str(path)) if word != "-emit-llvm-uselists"]
        front = ["-Wno-everything" if word == "-w" else word for word in front]
        # A shift of one constant by another never reaches the IR. A repair answers this error.
        status, said = _run([*front, "-disable-llvm-passes", "-Werror=shift-count-overflow"])
        if status:
            return status, said
        ir = path.read_bytes()
        if b'"dontcall-error"' in ir and (refusal := _refusal(words)):
            return refusal
        path.write_bytes(with_nvidias_results(ir))
        del ir
        # Its warnings would have no line, and no pragma could silence them.
        status, more = _run([*second_half(words, "-include-pch"), "-w", "-x", "ir", str(path)])
    if status > 0 and (whole := _run(words))[0]:
        return whole
    return status, said + more


def run_passes(passes: Iterable[list[str]], command: Sequence[str]) -> Outcome:
    """Those of that command, until one fails."""
    said = b""
    for words in passes:
        is_cuda = command[0].endswith(CLANG) and _makes_device_code(words)
        status, more = _run_with_nvidias_results(words) if is_cuda else _run(words)
        said += more
        if status:
            return status, said
    return 0, said


def run_as_clang(clang: str, arguments: list[str]) -> int | None:
    """What `CLANG` does. `None` leaves it to clang itself."""
    if {"-###", "-E"} & {*arguments} or not {"-c", "-S"} & {*arguments}:
        return None
    with tempfile.TemporaryDirectory(prefix="hipext-passes-") as scratch:
        try:
            passes = passes_of([clang, *arguments], scratch)
        except RefusedError as reason:
            return subprocess.call([clang, *arguments]) or sys.exit(str(reason))
        status, said = run_passes(passes, [CLANG])
    sys.stderr.buffer.write(said)
    return status
