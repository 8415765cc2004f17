"""`pip` and `uv pip` under `hipext run`. What would change an environment with torch is done by `hipext install`."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from hipext import _console as console
from hipext._archs.target import join
from hipext._errors import HipextError, hiding_passwords
from hipext._owner.installer import pip, uv
from hipext._owner.installer.arguments import (
    Arguments,
    OptionTable,
    first_operand,
    read_arguments,
    split_words,
    words_of,
)
from hipext._owner.installer.base import ElsewhereError
from hipext._owner.installer.choose import has_pip, option_table
from hipext._owner.installer.companions import COMPANIONS
from hipext._owner.installer.packages import installed_packages
from hipext._owner.installer.torch_family import torch_family
from hipext._owner.installer.uv_projects import SYNCING_TOOLS, guarded_sync
from hipext._owner.shim import events
from hipext._owner.shim.borrowing import command_for
from hipext._owner.shim.environment import CHOICES_VARIABLE, own_folders
from hipext._owner.shim.guard import with_guard, without_guard
from hipext._system.process import probe
from hipext._variables import OWN_CALL_VARIABLE

_ABOUT_A_PYTHON = """\
import importlib.util, os, sys
print(sys.version_info >= (3, 10) and bool(importlib.util.find_spec("torch")))
print(sys.prefix != sys.base_prefix or sys.prefix == os.environ.get("CONDA_PREFIX"))
"""


@dataclass(frozen=True)
class _Call:
    """A command that changes an environment. Its files are not read yet, since one may be a pipe."""

    verb: str
    words: list[str]
    options: dict[str, str]
    has_operands: bool
    table: OptionTable
    is_pip: bool

    def arguments(self) -> Arguments:
        return read_arguments(self.words, self.table, abbreviates=self.is_pip)


def _first_word(words: Sequence[str], *, is_pip: bool) -> tuple[str, list[str]]:
    """With all the others."""
    position = first_operand(words, option_table(is_pip=is_pip))
    return ("", list(words)) if position is None else (words[position], [*words[:position], *words[position + 1 :]])


def _read(words: Sequence[str], *, is_pip: bool) -> _Call | None:
    verb, others = _first_word(words, is_pip=is_pip)
    if verb not in ("install", "uninstall", "sync") or {"-h", "--help"} & set(words):
        return None
    table = option_table(is_pip=is_pip, verb=[verb] if is_pip else ["pip", verb])
    table = {"-y": ("--yes", False), **table}  # uv takes it as pip does, and does not list it.
    options, operands = split_words(others, table, abbreviates=is_pip)
    return _Call(verb, others, {name: value or "" for name, value in options}, bool(operands), table, is_pip)


def _become(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    os.execvpe(command[0], list(command), {**environ, OWN_CALL_VARIABLE: "1"})


def _python_with_torch(program: str, options: Mapping[str, str]) -> str | None:
    """That of the environment which uv would change."""
    request = options.get("--python") or os.environ.get("UV_PYTHON", "")
    is_system = "--system" in options or os.environ.get("UV_SYSTEM_PYTHON", "").lower() in ("1", "true")
    search = [program, "python", "find", "--no-project", *(["--system"] if is_system else []), *filter(None, [request])]
    python = probe(search).stdout.strip()
    answers = probe([python, "-c", _ABOUT_A_PYTHON], cwd="/").stdout.split()[-2:]
    # uv changes the system's Python only where it is told to, and says so by itself.
    return python if answers == ["True", "True"] or (answers[:1] == ["True"] and (request or is_system)) else None


def run_uv(words: Sequence[str]) -> NoReturn:
    with console.short_errors(), hiding_passwords():
        if not (program := uv.on_path()):
            raise HipextError("uv is no longer on PATH.")
        environ, (tool, own) = without_guard(os.environ), _first_word(words, is_pip=False)
        if tool in SYNCING_TOOLS:
            words = guarded_sync(program, tool, own, environ) or words
        call = _read(own, is_pip=False) if tool == "pip" else None
        if call and (python := _python_with_torch(program, call.options)):
            command = command_for(python, __name__, own_folders())
            os.execve(python, [*command, "uv", json.dumps([program, "pip"]), *own], environ)
        os.execve(program, [program, *words], environ)


def _uninstall(installer: Sequence[str], arguments: Arguments) -> NoReturn:
    installed = installed_packages()
    protected = installed.keys() & {*torch_family(installed), *COMPANIONS}
    if kept := sorted(protected & {line.name for line in arguments.lines}):
        console.notice(f"{join(kept)} will not be removed under `hipext run`, nor after `hipext enable`.")
    if others := [line.name or line.text for line in arguments.lines if line.name not in kept]:
        _become([*installer, "uninstall", *words_of(arguments.options), *others], os.environ)
    sys.exit(0)


def _variables_by_itself(call: _Call) -> dict[str, str] | None:
    """For an install that hipext cannot make in the installer's place."""
    given = {
        *call.options,
        *(f"--{key}" for key in ("target", "prefix", "root") if os.environ.get(f"PIP_{key.upper()}") and call.is_pip),
    }
    is_elsewhere, is_blind = bool(given & {"--prefix", "--root"}), "--ignore-installed" in given
    if "--target" in given or (is_elsewhere and is_blind):
        return dict(os.environ)
    is_cure_for_old_pip = call.is_pip and "pip" in call.words and pip.is_too_old()
    if is_elsewhere or is_blind or "--report" in given or is_cure_for_old_pip:
        return with_guard(os.environ, forbids=is_blind or "--force-reinstall" in given)
    return None


def _install(call: _Call) -> dict[str, str]:
    """It returns only where a configuration file leads elsewhere, with the variables for the installer itself."""
    from hipext._cli.install import report_of
    from hipext._owner.install import install
    from hipext._owner.install.choices import Choices

    arguments = call.arguments()
    arguments.take("--python", "--system")
    if (briefing := events.read_briefing()) and briefing.is_forecast:  # A setup.py runs pip, in a dry run.
        arguments.options.append(("--dry-run", None))
    choices = Choices(**json.loads(os.environ.get(CHOICES_VARIABLE, "{}")), is_for_script=True)
    try:
        report = report_of(install(arguments, choices, is_pip=call.is_pip))
    except ElsewhereError as error:
        if call.options.get("--requirement", "").startswith(("/dev/", "-")):  # It cannot be read a second time.
            raise
        return dict(os.environ) if "target" in error.setting else with_guard(os.environ)
    print("\n".join(report.lines))
    sys.exit(int(report.failed and not choices.keeps_going))  # Or a script would end here.


def _variables_for(call: _Call, installer: Sequence[str]) -> dict[str, str]:
    """It returns only where the installer is to run as it was called."""
    if call.verb == "sync":
        raise HipextError("`uv pip sync` would remove your torch. Use `uv pip install -r` under `hipext run`.")
    if not call.has_operands and not call.options.keys() & {"--requirement", "--editable", "--group"}:
        return with_guard(os.environ)
    if call.verb == "uninstall":
        _uninstall(installer, call.arguments())
    return _variables_by_itself(call) or _install(call)


def main(name: str, as_called: str, *words: str) -> NoReturn:
    """In the Python of the environment."""
    installer, is_pip = json.loads(as_called), name == "pip"
    with console.short_errors(), hiding_passwords():
        # For `--python`, pip starts itself again in that Python, which may have no pip of its own.
        if is_pip and any(word.partition("=")[0] == "--python" for word in words):
            if not installer[-1].endswith("__pip-runner__.py"):
                _become([*installer, *words], os.environ)
            if not has_pip():
                _become([*installer, *words], with_guard(os.environ))
        call = _read(words, is_pip=is_pip)
        _become([*installer, *words], _variables_for(call, installer) if call else os.environ)
