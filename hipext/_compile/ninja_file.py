"""The steps of a build, and their text for ninja."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hipext._compile.inputs import Inputs
from hipext._errors import HipextError

_RULES = """\
rule compile
  command = $run
  description = $out
  depfile = $out.d
  deps = gcc
rule link
  command = $run
  description = $out
  rspfile = $out.objects
  rspfile_content = $in
"""


@dataclass(frozen=True)
class Step:
    output: str
    title: str
    command: str
    reads: Sequence[str]
    objects: Sequence[str] = ()
    """For a link. They go through a file, since a shell takes only so long a command."""
    inputs: Inputs | None = None
    arguments: Sequence[str] = ()
    """The command without its launcher, its files and its outputs."""


def _statement(step: Step) -> str:
    if broken := re.search(r"\S{0,60}[\r\n]\S{0,60}", step.command):
        raise HipextError(f"a path or flag holds a line break, which ninja cannot take: {broken[0]!r}. Remove it.")
    # ninja cannot spell these in a path, and its own Python writer gets `$ ` wrong.
    reads = [re.sub(r"[$ :]", r"$\g<0>", path) for path in step.reads if not re.search(r"[|\r\n]", path)]
    rule = " ".join(["link", *step.objects]) if step.objects else "compile"
    return f"build {step.output}: {rule} | {' '.join(reads)}\n  run = {step.command.replace('$', '$$')}\n"


def ninja_file(steps: Iterable[Step]) -> str:
    return _RULES + "".join(map(_statement, steps))
