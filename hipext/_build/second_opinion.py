"""`hipext check --compile`: ROCm's compiler has the last word on what does not compile."""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hipext import _console as console
from hipext._build import plan_for
from hipext._build.checkout import Checkout
from hipext._compile.build import compiling
from hipext._compile.explain import first_error
from hipext._compile.ninja_file import StepError
from hipext._config.model import Extension, Project
from hipext._config.settings import ConfigSettings
from hipext._errors import HipextError
from hipext._plan.build_request import BuildRequest
from hipext._portability.check import loose_sources
from hipext._portability.findings import Finding, shown_name
from hipext._portability.rules import Rule
from hipext._sources.scanner import Scanner
from hipext._sources.tree import SOURCE_SUFFIXES

_COMPILER = Rule("compiler", "compile", lambda _: (), "{}", "This is the first error of ROCm's compiler.")
_LOCATED_ERROR = re.compile(r"(?P<file>[^\s:][^:]*):(?P<line>\d+):(?:\d+:)? (?:fatal )?error: (?P<reason>.*)")


def _loose_project(path: Path, root: Path) -> Project:
    files = loose_sources(path)
    sources = tuple(os.path.relpath(file, root) for file in files if file.suffix in SOURCE_SUFFIXES)
    if not sources:
        raise HipextError(f"{path} has only headers, and --compile needs a source.")
    folders = tuple(dict.fromkeys([".", *(os.path.relpath(file.parent, root) for file in files)]))
    return Project(extensions=(Extension(name="checked", sources=sources, include_dirs=folders),))


def _finding(error: StepError, root: Path) -> Finding:
    assert error.inputs
    lines = first_error(error.output)
    if found := next(filter(None, map(_LOCATED_ERROR.match, lines)), None):
        file = shown_name(os.path.normpath(root / found["file"]), Path.cwd())
        return Finding(file, int(found["line"]), _COMPILER, found["reason"])
    return Finding(shown_name(error.inputs.source, Path.cwd()), 1, _COMPILER, " ".join(lines[:1]))


def as_the_compiler_sees(
    findings: Sequence[Finding], path: Path, given: ConfigSettings, *, is_project: bool
) -> list[Finding]:
    """A project is compiled in its own build folder, so that a build afterwards has nothing to do."""
    root = path if path.is_dir() else path.parent
    with tempfile.TemporaryDirectory(prefix="hipext-check-") as scratch:
        checkout = Checkout.at(root, given if is_project else {**given, "build-dir": scratch})
        if checkout.host.backend != "rocm":
            raise HipextError(f"--compile needs a ROCm torch, and this is {checkout.host.torch.version}. Use --torch.")
        request = BuildRequest(
            project=checkout.pyproject.project if is_project else _loose_project(path, root),
            settings=replace(checkout.settings, allow_unportable=True),
            host=checkout.host,
            destination=Path(scratch),
            files={},
            verbose=False,
        )
        try:
            with console.quiet(), compiling(request, plan_for(request), Scanner(checkout.tree)):
                pass
        except StepError as error:
            if error.inputs:
                first = _finding(error, checkout.root)
                is_predicted = any((one.file, one.line) == (first.file, first.line) for one in findings)
                return list(findings) if is_predicted else [first, *findings]
            if is_project or not error.is_of_a_link:  # Loose sources need not link.
                raise
    return [finding for finding in findings if finding.rule.kind != "compile"]
