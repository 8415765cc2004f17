"""Applying the rules to files and projects."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipext._config.model import Project
from hipext._errors import HipextError
from hipext._host.files import is_utf_16
from hipext._host.scanner import Scanner
from hipext._host.tree import HEADER_SUFFIXES, SOURCE_SUFFIXES, Tree, is_inside
from hipext._plan.flags import path_options
from hipext._plan.headers import Predictor
from hipext._plan.layers import base_blocks, blocks_of, may_hold
from hipext._plan.sources import Files, choose_sources, files_before_generators
from hipext._portability.rules import RULES, Rule
from hipext._portability.source import read_source

_DEVICE_SUFFIXES = (".cu", ".cuh", ".hip")
_ROCM_RULES = [rule for rule in RULES if rule.kind != "speed"]
_SPEED_RULES = [rule for rule in RULES if rule.kind == "speed"]


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    rule: Rule
    reason: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason} [{self.rule.name}]. {self.rule.cure}"


def _check(path: Path, rules: Sequence[Rule], base: Path) -> list[Finding]:
    if is_utf_16(path):
        raise HipextError(f"{path} is saved as UTF-16. Save it as UTF-8.")
    source = read_source(path.read_text(encoding="utf-8-sig", errors="replace"))
    name = str(path.relative_to(base) if path.is_relative_to(base) else path)
    findings: dict[tuple[int, str], Finding] = {}
    for rule in rules:
        for found in rule.find(source):
            group = "what" if "what" in found.re.groupindex else 0
            lines = {source.line_of(found.start()), line := source.line_of(found.start(group))}
            if not any((number, rule.name) in source.silenced for number in lines):
                what = " ".join(found[group].split())
                findings.setdefault((line, rule.name), Finding(name, line, rule, rule.reason.format(what)))
    return [findings[place] for place in sorted(findings)]


def check_files(paths: Iterable[Path], base: Path) -> list[Finding]:
    return [
        finding
        for path in paths
        for finding in _check(path, RULES if path.suffix in _DEVICE_SUFFIXES else _ROCM_RULES, base)
    ]


def loose_sources(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise HipextError(f"{path} does not exist.")
    found = Tree(path, path / "build").walk(str(path), (*SOURCE_SUFFIXES, *HEADER_SUFFIXES), deep=True)
    if not found:
        raise HipextError(f"{path} holds no C++, CUDA or HIP source.")
    return list(map(Path, found))


def check_project(project: Project, tree: Tree, base: Path) -> list[Finding]:
    """ROCm's rules for what a ROCm build could compile, and the speed rules for every device file."""
    predictor = Predictor(Scanner(tree))
    rules: dict[str, dict[Rule, None]] = {}
    for extension in project.extensions:
        for backend in {"cuda", "rocm"}.intersection(extension.backends):
            overrides = [o for o in project.overrides + extension.overrides if may_hold(o.condition, backend)]
            blocks = base_blocks(project, extension, backend) + blocks_of(overrides, backend)
            sources = choose_sources(blocks, files_before_generators(tree, blocks), backend)
            paths = {tree.path_of(name): language for name, language in sources.items()}
            for language in set(paths.values()):
                apply = list(_ROCM_RULES) if backend == "rocm" else []
                if language == "device" and not any(block.lean_headers for block in blocks):
                    apply += _SPEED_RULES
                options = path_options(blocks, language, Files(tree, strict=False))
                headers = predictor.headers(options, language, frozenset(paths))
                own = [path for path in paths if paths[path] == language and os.path.isfile(path)]
                for path in headers.graph.files([*own, *headers.read_first], plain=True):
                    if not is_inside(path, headers.system_include_dirs):
                        rules.setdefault(path, {}).update(dict.fromkeys(apply))
    return [finding for path in sorted(rules) for finding in _check(Path(path), list(rules[path]), base)]
