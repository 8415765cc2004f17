"""`hipext check`."""

import argparse
import os
from pathlib import Path

from hipext._build.checkout import Checkout
from hipext._cli.common import Report, add_settings, given_settings
from hipext._portability.check import check_files, check_project, loose_sources
from hipext._portability.findings import Finding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", type=Path, default=[Path()], metavar="PATH", help="projects, folders or files"
    )
    parser.add_argument(
        "--fail-on",
        choices=["any", "error"],
        default="any",
        help="which findings give exit status 1; `error` passes over those about speed",
    )
    parser.add_argument(
        "--compile", action="store_true", help="let ROCm's compiler decide what does not compile (needs a ROCm torch)"
    )
    add_settings(parser, ["torch", "archs"])


def _check(path: Path, arguments: argparse.Namespace) -> list[Finding]:
    is_project = (path / "pyproject.toml").is_file() and bool(Checkout.at(path).pyproject.project.extensions)
    if is_project:
        checkout = Checkout.at(path)
        findings = check_project(checkout.pyproject.project, checkout.tree, Path.cwd())
    else:
        findings = check_files(loose_sources(path), Path.cwd())
    if arguments.compile:
        from hipext._build.second_opinion import as_the_compiler_sees

        findings = as_the_compiler_sees(findings, path, given_settings(arguments), is_project=is_project)
    return findings


def run(arguments: argparse.Namespace) -> Report:
    findings = list(
        dict.fromkeys(finding for path in arguments.paths for finding in _check(Path(os.path.abspath(path)), arguments))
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
    failed = any(arguments.fail_on == "any" or finding.rule.kind != "speed" for finding in findings)
    return Report({"findings": data}, [*map(str, findings), summary], failed=failed)
