"""The `hipext` command. Each command's module has `add_arguments` and `run`."""

import argparse
import io
import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from hipext import __version__
from hipext import _console as console
from hipext._errors import HipextError

_COMMANDS = {
    "install": "install other people's packages, built for your torch and GPU",
    "run": "run a command in which torch's builder is hipext",
    "enable": "put every Python of this environment under `hipext run`",
    "disable": "undo `hipext enable`",
    "plan": "show what would be built, with no compiler or GPU",
    "build": "build a release wheel",
    "rebuild": "bring an editable install's extensions up to date, in place",
    "clean": "empty hipext's cache, or remove a project's build folders",
    "doctor": "check this machine, for a bug report",
    "check": "find code that fails on ROCm, gives wrong numbers there, or builds slowly",
    "inspect": "show what a wheel really holds, and whether it would load here",
    "repair": "make a manylinux wheel, without bundling torch or a GPU runtime",
    "merge": "make one wheel, for any index, from the builds for several backends or torches",
    "init": "write a new project",
    "ci": "write a GitHub Actions workflow that builds and publishes wheels",
    "index": "write a static package index for each label",
}


def _command_module(name: str) -> ModuleType:
    try:
        return import_module(f"hipext._cli.{name}")
    except ImportError as error:
        raise SystemExit(
            f"hipext: error: one of hipext's libraries is missing or too old ({error}). "
            "`pip check` or `uv pip check` names it. After `hipext enable`, run `hipext disable` first."
        ) from None


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="hipext", description="Build PyTorch extensions for CUDA, ROCm and the CPU.")
    parser.add_argument("--version", action="version", version=f"hipext {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if words and words[0] == name:  # Only the command that runs is imported.
            module = _command_module(name)
            module.add_arguments(command)
            if name != "run":  # Its output is its command's.
                command.add_argument("--json", action="store_true", help="print JSON")
            command.set_defaults(run=module.run, json=False)
    arguments, others = parser.parse_known_args(words)
    if "passed_on" in arguments:
        arguments.passed_on = others
    elif others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    return arguments


def main(words: Sequence[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As stderr does, for a name that the locale lacks.
    arguments = _parse(sys.argv[1:] if words is None else words)
    with console.short_errors():
        try:
            with redirect_stdout(sys.stderr):  # setuptools and a project's setup.py print as they please.
                report = arguments.run(arguments)
        except (HipextError, OSError) as error:
            if arguments.json:
                print(json.dumps({"error": str(error)}))
            raise
        print(json.dumps(report.data, indent=2) if arguments.json else "\n".join(report.lines))
    raise SystemExit(int(report.failed))
