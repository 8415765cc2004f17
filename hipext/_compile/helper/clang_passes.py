"""clang's driver cannot give each of its passes another header or text. So it is asked for them, and they are run."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence

from hipext._compile.helper.files import RefusedError

_QUOTED_WORD = re.compile(r'"((?:\\.|[^"\\])*)"')


def passes_of(command: Sequence[str], scratch: str) -> list[list[str]]:
    said = subprocess.run([*command, "-###"], env=os.environ | {"TMPDIR": scratch}, capture_output=True)
    lines = [line for line in os.fsdecode(said.stderr).split("\n") if line.startswith(' "')]
    if said.returncode or not lines:
        raise RefusedError("clang does not list its passes")
    return [[re.sub(r"\\(.)", r"\1", word) for word in _QUOTED_WORD.findall(line)] for line in lines]


def reads_the_source(words: Sequence[str]) -> bool:
    return "-cc1" in words and list(words[-3:-1]) in (["-x", "hip"], ["-x", "c++"])


def run_passes(passes: Iterable[Sequence[str]]) -> tuple[int, bytes]:
    """Until one fails. Gives its status, and all that they said."""
    said = b""
    for words in passes:
        result = subprocess.run(words, stderr=subprocess.PIPE)
        said += result.stderr
        if result.returncode:
            return result.returncode, said
    return 0, said
