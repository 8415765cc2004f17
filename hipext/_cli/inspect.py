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
from hipext._host.facts import Host
from hipext._host.torch_search import TorchNotFoundError, find_torch
from hipext._host.tree import Tree
from hipext._wheels.inspect import inspect_wheel
from hipext._wheels.interface import differences


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="WHEEL", help="wheels; or two reports of --load --json, to compare"
    )
    parser.add_argument(
        "--load", action="store_true", help="run the extensions in a child process, and list what they offer"
    )
    add_settings(parser, ["torch"])


def _host(arguments: argparse.Namespace) -> Host | None:
    try:
        torch = find_torch(read_settings(given_settings(arguments), os.environ).torch, os.environ, "", SpecifierSet())
    except TorchNotFoundError:
        return None
    return Host(torch, torch.backend, os.environ, Tree(Path.cwd(), Path.cwd()))


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield report["wheel"]
    if manifest := report["manifest"]:
        yield f"  built by hipext for {manifest['backend']} and torch {manifest['torch']['version']}"
        yield from (f"  skipped {skipped['name']}: {skipped['reason']}" for skipped in manifest["skipped"])
    for binary in report["binaries"]:
        yield f"  {binary['file']}"
        yield from (f"    {backend + ' code':<10} {join(targets)}" for backend, targets in binary["targets"].items())
        versions = [f"{name} {binary[name]}" for name in ("glibc", "glibcxx") if binary[name]]
        yield f"    needs      {join(binary['libraries'] + versions)}"
        yield f"    C++ ABI    { {True: 'new (cxx11)', False: 'old', None: 'either'}[binary['cxx11_abi']] }"
        yield from [f"    rpath      {join(binary['rpath'])}"] * bool(binary["rpath"])
    for name, parts in report.get("interface", {}).items():
        yield f"  {name} offers"
        yield from (f"    {line}" for part in parts.values() for lines in part.values() for line in lines)
    yield from [f"  wrong name: {problem}" for problem in report["name_problems"]] or ["  The name tells the truth."]
    yield from [f"  would not load here: {problem}" for problem in report["load_problems"]] or ["  It would load here."]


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
    reports = [inspect_wheel(file, host, load=arguments.load) for file in arguments.files]
    lines = [line for report in reports for line in _lines(report)]
    return Report({"wheels": reports}, lines, failed=any(report["name_problems"] for report in reports))
