"""This Python's installer: pip, or uv where there is no pip."""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from hipext._cache import remembered
from hipext._errors import HipextError
from hipext._owner.installer import pip, uv
from hipext._owner.installer.arguments import Arguments, OptionTable, first_operand, options_in_help, read_arguments
from hipext._owner.installer.base import Installer
from hipext._system.files import stamp_of
from hipext._system.process import last_line, probe
from hipext._variables import OWN_CALL_VARIABLE


def has_pip() -> bool:
    return bool(find_spec("pip"))


def _options_of(command: Sequence[str]) -> OptionTable:
    answer = probe([*command, "--help"], environ={**os.environ, OWN_CALL_VARIABLE: "1"})
    if answer.returncode:
        raise HipextError(f"`{' '.join(command)} --help` fails: {last_line(answer.stderr)}")
    return options_in_help(answer.stdout)


def option_table(*, is_pip: bool, verb: Sequence[str] = ()) -> OptionTable:
    """Only the installer knows which of its options take a value."""
    command = [*pip.COMMAND, *(verb or ["install"])] if is_pip else [*uv.command(), *(verb or ["pip", "install"])]
    spec = find_spec(command[2]) if command[0] == sys.executable else None
    program = spec.origin if spec and spec.origin else command[0]
    return remembered("installer-options", [program, stamp_of(program), verb], lambda: _options_of(command))


def parse(words: Sequence[str], *, is_pip: bool, verb: Sequence[str] = ()) -> Arguments:
    return read_arguments(words, option_table(is_pip=is_pip, verb=verb), abbreviates=is_pip)


def parent_installer(process: int) -> tuple[Path, bool, Arguments] | None:
    """The folder and arguments of a running installer, and whether it is pip. `None` for any other front end."""
    try:
        words = os.fsdecode(Path(f"/proc/{process}/cmdline").read_bytes()).split("\0")[:-1]
        folder = Path(f"/proc/{process}/cwd").readlink()
    except OSError:
        return None
    is_pip = os.path.basename(words[0]) != "uv"
    verbs = ("install", "wheel", "download") if is_pip else ("install", "sync", "build", "add", "run", "compile")
    position = next((index for index, word in enumerate(words) if word in verbs), 0)
    names_pip = any(re.fullmatch(r"(-m)?pip[\d.]*", os.path.basename(word)) for word in words[:position])
    if not position or (is_pip and not (names_pip and has_pip())):
        return None
    verb = ["pip", words[position]] if names_pip and not is_pip else [words[position]]
    general = [word for word in words[:position] if word.startswith("--") and (not is_pip or "=" in word)]
    own = words[position + 1 :]
    if verb == ["run"]:  # The rest are the program's.
        own = own[: first_operand(own, option_table(is_pip=False, verb=verb))]
    os.chdir(folder)
    return folder, is_pip, parse([*general, *own], is_pip=is_pip, verb=verb)


def open_installer(
    arguments: Arguments, scratch: Path, environ: Mapping[str, str], while_waiting: Callable[[], None], *, is_pip: bool
) -> Installer:
    return (pip.Pip if is_pip else uv.Uv)(arguments, scratch, environ, while_waiting)
