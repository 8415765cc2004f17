"""`hipext run`."""

import argparse
import json
import os
import re
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hipext import _console as console
from hipext._cli.common import add_settings, given_settings
from hipext._config.kinds import keys_of
from hipext._config.settings import Settings, given_text, read_settings, variable_for
from hipext._errors import HipextError, quoted, without_passwords
from hipext._owner.shim.environment import CHOICES_VARIABLE, for_command
from hipext._owner.shim.guard import with_guard
from hipext._owner.shim.notices import share_stderr


def add_owners_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep-going", action="store_true", help="install all that does not need a refused package")
    parser.add_argument(
        "--skip", action="append", default=[], metavar="NAME", help="leave a package out, and count it as met"
    )
    parser.add_argument(
        "--ignore-torch-pins",
        action="store_true",
        help="take the installed torch and its companions as meeting any requirement on them",
    )
    # The torch is the one that the command imports, and a third party's wheel gets no label.
    add_settings(parser, [name for name in keys_of(Settings) if name not in ("torch", "label-style")])


def _name_in(text: str) -> str:
    try:
        return canonicalize_name(Requirement(text).name)
    except InvalidRequirement:
        raise HipextError(f"--skip takes the name of a package, and not {quoted(without_passwords(text))}.") from None


def given_choices(arguments: argparse.Namespace) -> dict[str, Any]:
    """The fields of `Choices`."""
    texts = (text for value in arguments.skip for text in re.split(r",(?!\s*[<>=!~])", value))
    return {
        "keeps_going": arguments.keep_going,
        "skipped": [_name_in(text) for text in texts if text.strip()],
        "ignores_torch_pins": arguments.ignore_torch_pins,
    }


def export_settings(arguments: argparse.Namespace) -> None:
    """As variables, which reach every build that the command starts."""
    given = given_settings(arguments)
    read_settings(given, os.environ)  # A bad value is refused here, under the name that it was given by.
    for name, values in given.items():
        if text := given_text(name, values).strip():
            os.environ[variable_for(name)] = os.path.abspath(os.path.expanduser(text)) if name == "build-dir" else text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_owners_options(parser)
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the command and its arguments")


def _restore_locale() -> None:
    """In the C locale, Python sets LC_CTYPE as it starts. Other programs would then read their input as UTF-8."""
    with suppress(OSError):
        given = dict(entry.partition(b"=")[::2] for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
        os.environb.pop(b"LC_CTYPE", None)
        if b"LC_CTYPE" in given:
            os.environb[b"LC_CTYPE"] = given[b"LC_CTYPE"]


def run(arguments: argparse.Namespace) -> NoReturn:
    """The command takes this process's place, so its exit status, signals and streams are its own."""
    words = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words or not words[0]:
        raise HipextError("name a command, as in `hipext run -- python train.py`.")
    export_settings(arguments)
    if any((choices := given_choices(arguments)).values()):
        os.environ[CHOICES_VARIABLE] = json.dumps(choices)
    _restore_locale()
    # A script may call uv by its path, or set its own PYTHONPATH.
    environ = with_guard(for_command(os.environ))
    share_stderr()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, environ)
    except OSError as error:
        hint = f" Try `hipext run -- python {words[0]}`." if words[0].endswith(".py") else ""
        console.error(HipextError(f"{words[0]} cannot be run: {error.strerror}.{hint}"))
        raise SystemExit(127 if isinstance(error, FileNotFoundError) else 126) from None  # As a shell does.
