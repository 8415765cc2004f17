"""`hipext install`."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict

from hipext._archs.target import join
from hipext._cli.common import Report
from hipext._cli.run import add_owners_options, export_settings, given_choices
from hipext._errors import HipextError, hiding_passwords, without_passwords
from hipext._owner.install import Outcome, install
from hipext._owner.install.choices import Choices
from hipext._owner.install.report import Reported
from hipext._owner.installer.choose import has_pip, parse

_START = "Start your program with `hipext run -- python ...`, or run `hipext enable` once."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "hipext install [options] ARGUMENTS..."
    parser.epilog = "All other arguments go to `pip install`: names, folders, git URLs, -r FILE, -e, --no-deps."
    parser.allow_abbrev = False  # pip's --pre is not short for --prebuilt.
    parser.set_defaults(passed_on=[])
    parser.add_argument("--dry-run", action="store_true", help="say what would become of each package; compile nothing")
    add_owners_options(parser)


def _title(package: Reported) -> str:
    return f"{package.name} {package.version}".strip()


def _need_of_run(package: Reported) -> str:
    if package.compiles_when_run:
        return f"It compiles its kernels when it is run. {_START}"
    return f"It chooses its kernels by the GPU's capability. {_START}" if package.asks_for_capability else ""


def _lines(package: Reported) -> Iterator[str]:
    if package.extensions or _need_of_run(package):
        yield _title(package) + (", built here" if package.built else "")
    for extension in package.extensions:
        loads = f"does not load here: {extension.load_failure}" if extension.load_failure else "loads"
        yield f"  {extension.name}: {join(extension.archs or ['host code'])}; {loads}"
    if need := _need_of_run(package):
        yield f"  {need}"


def _forecast(package: Reported) -> str:
    verdict = "runs without its GPU code" if package.note else "fits"
    if package.will_be_built:
        verdict = f"will be built {package.will_be_built}"
    return " ".join(filter(None, [f"{_title(package)} {verdict}.", package.note, package.cure, _need_of_run(package)]))


def _closing_lines(outcome: Outcome) -> Iterator[str]:
    if outcome.passed_over:
        yield without_passwords(f"These pins were passed over: {'; '.join(outcome.passed_over)}")
    if outcome.is_dry_run:
        yield from map(_forecast, outcome.reported)
        yield from map(str, outcome.refused)
        if unbuilt := [one.name for one in outcome.reported if one.will_be_built]:
            needs = ", and need no package that is refused" if outcome.refused else ""
            yield f"Only a build can confirm that the sources of {join(unbuilt)} compile and load{needs}."
        return
    losses = [f"{_title(one)}: {one.note} {one.cure}".strip() for one in outcome.reported if one.note]
    if lines := [*losses, *map(str, outcome.refused), *(outcome.conflicts if outcome.refused else ())]:
        yield from ["What will not work:", *(f"  {line}" for line in lines)]


def report_of(outcome: Outcome) -> Report:
    lines = [f"{'Would install' if outcome.is_dry_run else 'Installed'} {join(outcome.changed)}"]
    if not outcome.is_dry_run:
        lines += [line for one in outcome.reported for line in _lines(one)]
    data = {
        "installed": outcome.changed,
        "packages": list(map(asdict, outcome.reported)),
        "refused": list(map(asdict, outcome.refused)),
        "passed_over": list(map(without_passwords, outcome.passed_over)),
    }
    return Report(data, [*lines, *_closing_lines(outcome)], failed=bool(outcome.refused))


def run(arguments: argparse.Namespace) -> Report:
    if not arguments.passed_on:
        raise HipextError("name a package, a folder or a git URL, or give -r FILE.")
    export_settings(arguments)
    words, is_pip = [*(["--dry-run"] if arguments.dry_run else []), *arguments.passed_on], has_pip()
    with hiding_passwords():
        return report_of(install(parse(words, is_pip=is_pip), Choices(**given_choices(arguments)), is_pip=is_pip))
