"""What the build hands to the process that compiles one file with a precompiled header."""

from dataclasses import dataclass
from typing import Literal

HOST = "host"
Compiler = Literal["gcc", "clang", "hip"]


@dataclass(frozen=True, kw_only=True)
class Invocation:
    compiler: Compiler
    command: list[str]
    """The compile command without its macros, its targets and the project's folders and headers."""
    targets: list[str]
    """Each GPU target has a header of its own, beside the host's."""
    macros: list[str]
    """The `-D` and `-U` flags. Only those that the headers mention go into a precompiled header."""
    headers: list[str]
    defined: list[str]
    tested: list[str]
    """These three are as in `Preamble`."""
    folders: list[str]
    """The project's header folders, which the compiler searches before torch's."""
    files: int
    """How many files of this build could use the same header."""
    build: str
    """Tells this build from any other."""
    project: str
    identity: str
    """Of torch and the compilers."""
    cache: str


def macro_name(flag: str) -> str:
    return flag[2:].partition("=")[0].partition("(")[0]
