"""`pip` and `uv pip` under `hipext run`. What would change an environment with torch is done by `hipext install`."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from hipext import _console as console
from hipext._archs.target import join
from hipext._errors import HipextError, hiding_passwords
from hipext._owner.installer import uv
from hipext._owner.installer.arguments import Arguments, words_of
from hipext._owner.installer.base import ElsewhereError
from hipext._owner.installer.choose import has_pip, parse
from hipext._owner.installer.companions import COMPANIONS
from hipext._owner.installer.packages import installed_packages
from hipext._owner.installer.torch_family import torch_family
from hipext._owner.shim.borrowing import command_for
from hipext._owner.shim.environment import CHOICES_VARIABLE, own_folders
from hipext._owner.shim.guard import with_guard, without_guard
from hipext._system.process import probe
from hipext._variables import OWN_CALL_VARIABLE

_CHANGING = ("install", "uninstall", "sync")
_OTHER_VERBS = ("download", "wheel", "help", "config", "index", "cache", "show", "list", "compile", "freeze", "tree")
_ABOUT_A_PYTHON = """\
import importlib.util, os, sys
print(sys.version_info >= (3, 10) and bool(importlib.util.find_spec("torch")))
print(sys.prefix != sys.base_prefix or sys.prefix == os.environ.get("CONDA_PREFIX"))
"""


def _read(words: Sequence[str], *, is_pip: bool) -> tuple[str, Arguments] | None:
    """The verb and arguments of a command that changes an environment."""
    verb = next((word for word in words if word in (*_CHANGING, *_OTHER_VERBS)), "")
    if verb not in _CHANGING or {"-h", "--help"} & set(words):
        return None
    others = list(words)
    others.remove(verb)
    return verb, parse(others, is_pip=is_pip, verb=[verb] if is_pip else ["pip", verb])


def _become(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    os.execvpe(command[0], list(command), {**environ, OWN_CALL_VARIABLE: "1"})


def _python_with_torch(program: str, arguments: Arguments) -> str | None:
    """That of the environment which uv would change."""
    request = [os.environ.get("UV_PYTHON", ""), *arguments.values("--python")][-1]
    is_system = arguments.has("--system") or os.environ.get("UV_SYSTEM_PYTHON", "").lower() in ("1", "true")
    search = [program, "python", "find", "--no-project", *(["--system"] if is_system else []), *filter(None, [request])]
    python = probe(search).stdout.strip()
    answers = probe([python, "-c", _ABOUT_A_PYTHON], cwd="/").stdout.split()[-2:]
    # uv changes the system's Python only where it is told to, and says so by itself.
    return python if answers == ["True", "True"] or (answers[:1] == ["True"] and (request or is_system)) else None


def run_uv(words: Sequence[str]) -> NoReturn:
    with console.short_errors(), hiding_passwords():
        if not (program := uv.on_path()):
            raise HipextError("uv is no longer on PATH.")
        environ, own = without_guard(os.environ), list(words)
        if "pip" in own and not {"run", "tool", "add", "remove"} & set(own[: own.index("pip")]):
            own.remove("pip")
            if (read := _read(own, is_pip=False)) and (python := _python_with_torch(program, read[1])):
                command = command_for(python, __name__, own_folders())
                os.execve(python, [*command, "uv", json.dumps([program, "pip"]), *own], environ)
        os.execve(program, [program, *words], environ)


def _uninstall(installer: Sequence[str], arguments: Arguments) -> None:
    """Returns if the command can run as it is."""
    installed = installed_packages()
    protected = installed.keys() & {*torch_family(installed), *COMPANIONS}
    if not (kept := sorted(protected & {line.name for line in arguments.lines})):
        return
    console.notice(f"{join(kept)} will not be removed under `hipext run`, nor after `hipext enable`.")
    if others := [line.text for line in arguments.lines if line.name not in kept]:
        _become([*installer, "uninstall", *words_of(arguments.options), *others], os.environ)
    sys.exit(0)


def _install(arguments: Arguments, *, is_pip: bool) -> dict[str, str]:
    """It returns only where hipext cannot stand in, with the variables for the installer itself."""
    from hipext._cli.install import report_of
    from hipext._owner.install import install
    from hipext._owner.install.choices import Choices

    guarded = with_guard(os.environ, "PIP_CONSTRAINT" if is_pip else "UV_CONSTRAINT")
    if arguments.has("--report"):
        return guarded
    if arguments.take("--ignore-installed"):
        if arguments.has("--prefix", "--root"):
            return dict(os.environ)
        arguments.options.append(("--force-reinstall", None))
    arguments.take("--python", "--system")
    choices = Choices(**json.loads(os.environ.get(CHOICES_VARIABLE, "{}")), is_for_script=True)
    try:
        report = report_of(install(arguments, choices, is_pip=is_pip))
    except ElsewhereError as error:
        return dict(os.environ) if "target" in error.setting else guarded
    print("\n".join(report.lines))
    sys.exit(int(report.failed))


def main(name: str, as_called: str, *words: str) -> NoReturn:
    """In the Python of the environment."""
    installer, is_pip, environ = json.loads(as_called), name == "pip", dict(os.environ)
    with console.short_errors(), hiding_passwords():
        # For `--python`, pip starts itself again in that Python, which may have no pip of its own.
        if is_pip and any(word.partition("=")[0] == "--python" for word in words):
            if not installer[-1].endswith("__pip-runner__.py"):
                _become([*installer, *words], environ)
            if not has_pip():
                _become([*installer, *words], with_guard(environ, "PIP_CONSTRAINT"))
        match _read(words, is_pip=is_pip):
            case "sync", _:
                raise HipextError("`uv pip sync` would remove your torch. Use `uv pip install -r` under `hipext run`.")
            case "uninstall", arguments:
                _uninstall(installer, arguments)
            case "install", arguments:
                environ = _install(arguments, is_pip=is_pip)
        _become([*installer, *words], environ)
