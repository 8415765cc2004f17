"""The arguments of `hipext install`, which are the installer's own. Only those that concern hipext are picked out."""

import argparse
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipext._errors import HipextError

_INDEX_OPTIONS = (
    *(("--index-url", "-i"), ("--find-links", "-f"), ("--extra-index-url",), ("--index",), ("--default-index",)),
    *(("--trusted-host",), ("--cert",), ("--client-cert",), ("--proxy",)),
)
_PATH_OPTIONS = ("--find-links", "--cert", "--client-cert")
_ELSEWHERE = ("--target", "-t", "--prefix", "--root", "--python", "-p", "--system", "--ignore-installed", "-I")
_WITH_PACKAGE_NAMES = ("--no-binary", "--only-binary", "--upgrade-package", "-P", "--upgrade-strategy")


@dataclass(frozen=True)
class Arguments:
    passed_on: list[str]
    index_options: list[str]
    """Where packages come from. They hold for build requirements too."""
    names: list[str]
    """The packages that are asked for by name."""
    urls: list[str]
    upgrade: bool
    reinstall: bool
    dry_run: bool


def _requirements_in(file: str, seen: set[str]) -> Iterator[str]:
    """The installer reports a file that cannot be read."""
    if os.path.realpath(file) in seen or not os.path.isfile(file):
        return
    seen.add(os.path.realpath(file))
    for line in Path(file).read_text(encoding="utf-8-sig", errors="replace").splitlines():
        line = re.split(r"(?:^|\s)#|\s--hash|\\$", line)[0].strip()
        if nested := re.fullmatch(r"(?:-r|--requirement)[ =]*(.+)", line):
            yield from _requirements_in(os.path.join(os.path.dirname(file), nested[1]), seen)
        elif line and not line.startswith("-"):
            yield line


def _parser() -> argparse.ArgumentParser:
    """It has no usage line, which would list only the options that hipext picks out."""
    return argparse.ArgumentParser(prog="hipext install", usage=argparse.SUPPRESS, add_help=False, allow_abbrev=False)


def _requested(words: Sequence[str]) -> Iterator[str]:
    parser = _parser()
    parser.add_argument("-r", "--requirement", "--requirements", action="append", default=[])
    parser.add_argument("-e", "--editable", "-c", "--constraint", *_WITH_PACKAGE_NAMES, action="append")
    known, others = parser.parse_known_args(words)
    yield from (word for word in others if not word.startswith("-") and not os.path.exists(word))
    for file in known.requirement:
        yield from _requirements_in(file, set())


def read_arguments(words: Sequence[str]) -> Arguments:
    if elsewhere := [word for word in words if word.partition("=")[0] in _ELSEWHERE]:
        raise HipextError(
            f"{shlex.quote(elsewhere[0])} is not supported: hipext installs into its own environment, beside the "
            "torch that is there. Install hipext into the other environment, and run it from there."
        )
    parser = _parser()
    for spellings in _INDEX_OPTIONS:
        parser.add_argument(*spellings, dest=spellings[0], action="append", default=[])
    parser.add_argument("--no-index", action="store_true")
    parser.add_argument("--dry-run", action="store_true")
    parser.add_argument("-U", "--upgrade", action="store_true")
    parser.add_argument("--force-reinstall", "--reinstall", action="store_true")
    parser.add_argument("--cache-dir")
    parser.add_argument("-q", "--quiet", action="count")  # It would hide the plan of uv.
    known, passed_on = parser.parse_known_args([word for word in words if word != "--"])
    index_options = ["--no-index"] if known.no_index else []
    for option, *_ in _INDEX_OPTIONS:
        for value in getattr(known, option):  # A build runs in another folder.
            is_path = option in _PATH_OPTIONS and os.path.exists(value)
            index_options += [option, os.path.abspath(value) if is_path else value]
    names, urls = [], []
    for text in _requested(passed_on):
        if url := re.search(r"[\w+]+://\S+", text):
            urls.append(url[0])
            continue
        with suppress(ValueError):  # The installer reports a bad requirement, or a marker that cannot be evaluated.
            requirement = Requirement(text)
            if not requirement.marker or requirement.marker.evaluate():
                names.append(str(canonicalize_name(requirement.name)))
    return Arguments(passed_on, index_options, names, urls, known.upgrade, known.force_reinstall, known.dry_run)
