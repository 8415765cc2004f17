"""What a compiler or a linker says that it read. Both write it as a rule for `make`."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from hipext._system.process import probe

_WORD = re.compile(r"(?:\\[ #]|\S)+")
_ESCAPE = re.compile(r"\\([ #])|\$(\$)")


def _unescaped(name: str) -> str:
    return _ESCAPE.sub(r"\1\2", name)


def _prerequisites(path: Path) -> str:
    """Of the first rule. Some tools add an empty rule for each file."""
    first = re.split(r"(?<!\\)\n", os.fsdecode(path.read_bytes()), maxsplit=1)[0]
    return first.partition(":")[2].replace("\\\n", "\n")


def compiler_report(path: Path) -> list[str]:
    text = _prerequisites(path)
    return text.split() if "\\" not in text and "$" not in text else list(map(_unescaped, _WORD.findall(text)))


def linker_report(path: Path) -> list[str]:
    """One file a line. lld escapes spaces and GNU's linkers do not. Temporary files, gone by now, are left out."""
    lines = [line.strip() for line in _prerequisites(path).split("\n")]
    names = dict.fromkeys(name for line in lines for name in (line, _unescaped(line)))
    return [name for name in names if os.path.isfile(os.path.join(path.parent.parent, name))]


def thin_archive_members(path: str) -> list[str]:
    """A thin archive only points at its objects, and a linker's report leaves them out."""
    if not path.endswith(".a") or not os.path.isfile(path):
        return []
    with open(path, "rb") as stream:
        is_thin = stream.read(8) == b"!<thin>\n"
    return probe(["ar", "t", path]).stdout.splitlines() if is_thin else []


def write_compiler_report(path: Path, output: str, names: Iterable[str]) -> None:
    escaped = (re.sub(r"[ #]", r"\\\g<0>", name).replace("$", "$$") for name in names)
    path.write_bytes(os.fsencode(" \\\n ".join([f"{output}:", *escaped]) + "\n"))
