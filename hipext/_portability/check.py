"""Applying the rules to files and projects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipext._config.model import Project
from hipext._errors import HipextError
from hipext._host.files import is_utf_16
from hipext._host.includes import Scanner
from hipext._host.tree import HEADER_SUFFIXES, Tree, is_inside
from hipext._plan.layers import base_blocks, blocks_of, may_hold
from hipext._plan.model import OUT
from hipext._plan.sources import LANGUAGES, Files, choose_sources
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
    found = Tree(path, path / "build").walk(str(path), (*LANGUAGES, *HEADER_SUFFIXES), deep=True)
    if not found:
        raise HipextError(f"{path} holds no C++, CUDA or HIP source.")
    return list(map(Path, found))


def check_project(project: Project, tree: Tree, base: Path) -> list[Finding]:
    """ROCm's rules for what a ROCm build could compile, and the speed rules for every device file."""
    scanner, files = Scanner(tree), Files(tree)
    rules: dict[str, dict[Rule, None]] = {}
    for extension in project.extensions:
        for backend in {"cuda", "rocm"}.intersection(extension.backends):
            overrides = [o for o in project.overrides + extension.overrides if may_hold(o.condition, backend)]
            blocks = base_blocks(project, extension, backend) + blocks_of(overrides, backend)
            search = tuple(tree.path_of(name) for block in blocks for name in block.include_dirs)
            vendored = [tree.path_of(name) for block in blocks for name in block.system_include_dirs]
            lean = any(block.lean_headers for block in blocks)
            for source, language in choose_sources(blocks, files, backend).items():
                apply = _ROCM_RULES * (backend == "rocm") + _SPEED_RULES * (language == "device" and not lean)
                reached = () if source.startswith(OUT) else scanner.closure(tree.path_of(source), search).files
                for path in reached:
                    if not is_inside(path, vendored):
                        rules.setdefault(path, {}).update(dict.fromkeys(apply))
    return [finding for path in sorted(rules) for finding in _check(Path(path), list(rules[path]), base)]
