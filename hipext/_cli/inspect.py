"""`hipext inspect`."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from hipext._archs.target import join
from hipext._cli.common import Report, add_settings, given_settings
from hipext._config.settings import read_settings
from hipext._errors import HipextError
from hipext._machine.facts import Host
from hipext._machine.torch_search import TorchNotFoundError, find_torch
from hipext._sources.tree import Tree
from hipext._wheels.inspect import inspect_wheel
from hipext._wheels.interface import differences

_ABI_NAMES = {True: "new (cxx11)", False: "old", None: "either"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="WHEEL", help="wheels; or two reports of --load --json, to compare"
    )
    for name, summary in {
        "load": "run the extensions in a child process, and list what they offer",
        "import": "import the wheel's packages and extensions in a child process, as a user would",
    }.items():
        parser.add_argument(f"--{name}", action="append_const", const=name, dest="to_run", help=summary)
    add_settings(parser, ["torch"])


def _host(arguments: argparse.Namespace) -> Host | None:
    try:
        torch = find_torch(read_settings(given_settings(arguments), os.environ).torch, os.environ, "", SpecifierSet())
    except TorchNotFoundError:
        return None
    return Host(torch, torch.backend, os.environ, Tree(Path.cwd(), Path.cwd()))


def _manifests(document: dict[str, Any] | None) -> list[dict[str, Any]]:
    if not document:
        return []
    return [build["manifest"] for build in document["builds"]] if "builds" in document else [document]


def _dialect_line(extension: dict[str, Any]) -> str:
    heard = f", as for an NVIDIA GPU of {extension['capability']}" if extension.get("capability") else ""
    return f"  {extension['name']} was compiled in the {extension['dialect']} dialect{heard}"


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield report["wheel"]
    for manifest in _manifests(report["manifest"]):
        yield f"  built by hipext for {manifest['backend']} and torch {manifest['torch']['version']}"
        yield from map(_dialect_line, (one for one in manifest["extensions"] if one.get("dialect")))
        yield from (f"  skipped {skipped['name']}: {skipped['reason']}" for skipped in manifest["skipped"])
    for binary in report["binaries"]:
        yield f"  {binary['file']}"
        yield from (f"    {backend + ' code':<10} {join(targets)}" for backend, targets in binary["targets"].items())
        versions = [f"{name} {binary[name]}" for name in ("glibc", "glibcxx") if binary[name]]
        yield f"    needs      {join(binary['libraries'] + versions)}"
        yield f"    C++ ABI    {_ABI_NAMES[binary['cxx11_abi']]}"
        if binary["rpath"]:
            yield f"    rpath      {join(binary['rpath'])}"
    for name, parts in report.get("interface", {}).items():
        yield f"  {name} offers" + ("" if any(parts.values()) else " no operator or function")
        yield from (f"    {line}" for part in parts.values() for lines in part.values() for line in lines)
    yield from (f"  wrong name: {problem}" for problem in report["name_problems"])
    if not report["name_problems"]:
        yield "  The name tells the truth."
    if report.get("chosen"):
        yield f"  This machine's torch gets the {report['chosen']} build."
    if "imported" in report:
        yield f"  It was imported, with {join(report['imported'])}."
    yield from (f"  would not load here: {problem}" for problem in report["load_problems"])
    if not report["load_problems"]:
        yield "  It would load here."


def _compare(files: list[Path]) -> Report:
    if len(files) != 2:
        raise HipextError("give two reports to compare, or only wheels.")
    found, lines = list(differences(*files)), []
    for difference in found:
        lines.append(f"{difference['extension']}: {difference['name']}")
        for file, side in zip(files, ("first", "second"), strict=True):
            lines.append(f"  {file}: {join(difference[side] or ['missing'])}")
    return Report({"differences": found}, lines or ["The shared extensions do not differ."], failed=bool(found))


def run(arguments: argparse.Namespace) -> Report:
    if any(file.suffix == ".json" for file in arguments.files):
        return _compare(arguments.files)
    host = _host(arguments)
    reports = [inspect_wheel(file, host, run=arguments.to_run or ()) for file in arguments.files]
    lines = [line for report in reports for line in _lines(report)]
    return Report({"wheels": reports}, lines, failed=any(report["name_problems"] for report in reports))
