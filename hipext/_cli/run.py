"""`hipext run`."""

import argparse
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from hipext import _console as console
from hipext._cli.common import add_settings, given_settings
from hipext._config.kinds import keys_of
from hipext._config.settings import Settings, read_settings, variable_for
from hipext._errors import HipextError
from hipext._owner.shim.environment import under_shim
from hipext._owner.shim.notices import share_stderr


def add_owners_settings(parser: argparse.ArgumentParser) -> None:
    """The torch is the one that the command imports, and a third party's wheel gets no label."""
    add_settings(parser, [name for name in keys_of(Settings) if name not in ("torch", "label-style")])


def export_settings(arguments: argparse.Namespace) -> None:
    """As variables, which reach every build that the command starts."""
    given = given_settings(arguments)
    settings = read_settings(given, os.environ)
    for name in given:
        value = getattr(settings, keys_of(Settings)[name].name)
        if value is not None:
            text = os.path.abspath(os.path.expanduser(value)) if name == "build-dir" else str(value)
            os.environ[variable_for(name)] = text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_owners_settings(parser)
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
    _restore_locale()
    share_stderr()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, under_shim(os.environ))
    except OSError as error:
        hint = f" Try `hipext run -- python {words[0]}`." if words[0].endswith(".py") else ""
        console.error(HipextError(f"{words[0]} cannot be run: {error.strerror}.{hint}"))
        raise SystemExit(127 if isinstance(error, FileNotFoundError) else 126) from None  # As a shell does.
