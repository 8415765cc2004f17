"""`hipext install`."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict

from hipext._archs.target import join
from hipext._cli.common import Report
from hipext._cli.run import add_owners_settings, export_settings
from hipext._errors import HipextError
from hipext._owner.install import install
from hipext._owner.install.selection import Reported


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "hipext install [settings] ARGUMENTS..."
    parser.epilog = "All other arguments go to `pip install`: names, folders, git URLs, -r FILE, -e, --no-deps."
    parser.allow_abbrev = False  # pip's --pre is not short for --prebuilt.
    parser.set_defaults(passed_on=[])
    add_owners_settings(parser)


def _lines(package: Reported) -> Iterator[str]:
    yield f"{package.name} {package.version}" + (", built here" if package.built else "")
    for extension in package.extensions:
        loads = f"does not load here: {extension.load_failure}" if extension.load_failure else "loads"
        yield f"  {extension.name}: {join(extension.archs or ['host code'])}; {loads}"
    if package.note:
        yield f"  {package.note}"
    if package.compiles_when_run:
        yield "  It compiles its kernels when it is run. Start your program with `hipext run -- python ...`."


def run(arguments: argparse.Namespace) -> Report:
    if not arguments.passed_on:
        raise HipextError("name a package, a folder or a git URL, or give -r FILE.")
    export_settings(arguments)
    outcome = install(arguments.passed_on)
    verb = "Would install" if outcome.is_dry_run else "Installed"
    lines = [f"{verb} {join(outcome.changed)}", *(line for one in outcome.reported for line in _lines(one))]
    return Report({"installed": outcome.changed, "packages": list(map(asdict, outcome.reported))}, lines)
