"""The steps of a build, and their text for ninja, which only runs them: the record decides what is out of date."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from hipext._compile.inputs import Inputs
from hipext._errors import Diagnosis, HipextError

_RULE = """\
rule run
  command = $run
  description = $out
"""


@dataclass(frozen=True)
class Step:
    output: str
    title: str
    command: str
    key: str
    """A digest of the command, and of all else that decides the output but the files in its report."""
    arguments: Sequence[str]
    """The command without its launcher, its files and its outputs."""
    words: Sequence[str]
    """The command without its launcher and its variables."""
    variables: str = ""
    source: str = ""
    inputs: Inputs | None = None
    objects: Sequence[str] = ()
    """For a link. They go through a file, since a shell takes only so long a command."""
    watched: Sequence[str] = ()
    """Paths that count whether or not the report has them, or they exist."""


class StepError(HipextError):
    def __init__(self, message: str, diagnosis: Diagnosis, step: Step | None, output: Sequence[str]) -> None:
        super().__init__(message, diagnosis)
        self.inputs, self.output = step.inputs if step else None, output
        self.is_of_a_link = bool(step and step.objects)


def _statement(step: Step, pending: Collection[str]) -> str:
    if re.search(r"[\r\n]", step.command):
        broken = re.findall(r"\S{0,60}[\r\n]\S{0,60}", step.command)[0]
        raise HipextError(f"a path or flag holds a line break, which ninja cannot take: {broken!r}. Remove it.")
    awaited = " ".join(name for name in step.objects if name in pending)
    return f"build {step.output}: run {awaited}\n  run = {step.command.replace('$', '$$')}\n"


def ninja_file(steps: Iterable[Step], pending: Collection[str]) -> str:
    statements = {step.output: _statement(step, pending) for step in steps}
    defaults = [f"default {output}\n" for output in statements if output in pending]
    return "".join([_RULE, *statements.values(), *defaults])
