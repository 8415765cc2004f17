"""`hipext check`."""

import argparse
import os
from pathlib import Path

from hipext._build.checkout import Checkout
from hipext._cli.common import Report
from hipext._portability.check import Finding, check_files, check_project, loose_sources


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", type=Path, default=[Path()], metavar="PATH", help="projects, folders or files"
    )


def _check(path: Path) -> list[Finding]:
    if (path / "pyproject.toml").is_file() and (checkout := Checkout.at(path)).pyproject.project.extensions:
        return check_project(checkout.pyproject.project, checkout.tree, Path.cwd())
    return check_files(loose_sources(path), Path.cwd())


def run(arguments: argparse.Namespace) -> Report:
    findings = list(
        dict.fromkeys(finding for path in arguments.paths for finding in _check(Path(os.path.abspath(path))))
    )
    data = [
        {
            "file": f.file,
            "line": f.line,
            "rule": f.rule.name,
            "kind": f.rule.kind,
            "reason": f.reason,
            "cure": f.rule.cure,
        }
        for f in findings
    ]
    summary = f"{len(findings)} found. To silence one: // hipext: ignore[rule]" if findings else "Nothing found."
    return Report({"findings": data}, [*map(str, findings), summary], failed=bool(findings))
