"""`hipext check` on files, folders and projects. It needs no torch and no plan, so it allows for every target."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hipext._archs.parse import describes
from hipext._archs.rocm import AMD
from hipext._archs.target import Target
from hipext._config.model import Block, Project
from hipext._config.settings import Settings
from hipext._errors import HipextError
from hipext._plan.dialect import chosen_dialect, chosen_warps
from hipext._plan.flags import path_options
from hipext._plan.headers import Predictor
from hipext._plan.layers import base_blocks, blocks_of, may_hold
from hipext._plan.sources import Files, choose_sources, files_before_generators
from hipext._plan.targets import Limits
from hipext._portability.analysis import has_a_fallback, idle_vendored_code
from hipext._portability.findings import (
    EITHER_WAVE,
    Compile,
    Finding,
    Sources,
    findings_of,
    lint_input,
    roots_of,
    wave_sizes,
)
from hipext._portability.program import Root, read_text
from hipext._portability.rules import IDLE_RULE, RULES, SPEED_RULE, Rule
from hipext._sources.scanner import Scanner
from hipext._sources.text import Include
from hipext._sources.tree import HEADER_SUFFIXES, SOURCE_SUFFIXES, Tree

_DEVICE_SUFFIXES = (".cu", ".cuh", ".hip")


def loose_sources(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise HipextError(f"{path} does not exist.")
    found = Tree(path, path / "build").walk(str(path), (*SOURCE_SUFFIXES, *HEADER_SUFFIXES), deep=True)
    if not found:
        raise HipextError(f"{path} holds no C++, CUDA or HIP source.")
    return list(map(Path, found))


def _check(sources: Sources, rules: Sequence[Rule]) -> list[Finding]:
    linted = lint_input(sources)
    findings = list(findings_of(linted, rules, sources.base))
    if IDLE_RULE in rules and linted.dialect.name == "cuda":
        findings += idle_vendored_code(sources, linted)
    without_compile = [finding for finding in findings if finding.rule.kind != "compile"]
    if without_compile != findings and has_a_fallback(sources, linted):
        return without_compile
    return findings


def check_files(paths: Iterable[Path], base: Path) -> list[Finding]:
    """As one extension. With no flags to go by, a header is looked for beside its includer and then among the files."""
    files = list(map(str, paths))
    by_name = defaultdict(list)
    for path in files:
        by_name[os.path.basename(path)].append(path)

    def find(includer: str, include: Include) -> str | None:
        beside = os.path.normpath(os.path.join(os.path.dirname(includer), include.name))
        if include.is_quoted and os.path.isfile(beside):
            return beside
        others = [path for path in by_name[os.path.basename(include.name)] if path.endswith(f"/{include.name}")]
        return max(others, key=lambda path: len(os.path.commonpath([path, includer])), default=None)

    # A header that another file includes is read, or not, through that file.
    included = {find(path, include) for path in files for include in read_text(path).includes()}
    first = [path for path in files if path not in included or path.endswith(SOURCE_SUFFIXES)] or files
    roots = [
        Root(
            [path for path in first if path.endswith(_DEVICE_SUFFIXES) == is_for_device],
            find,
            is_for_device=is_for_device,
        )
        for is_for_device in (True, False)
    ]
    return _check(Sources(roots=roots, base=base), RULES)


def _allowed_wave_sizes(blocks: Sequence[Block]) -> frozenset[int]:
    limits = Limits.of(blocks)
    entries = limits.allowlist or AMD.usual
    targets = [entry for entry in entries if isinstance(entry, Target)]
    targets += [target for target in AMD.usual if any(describes(entry, target) for entry in entries)]
    return wave_sizes(target for target in targets if limits.needs <= target.capabilities) or EITHER_WAVE


def _compiles(blocks: Sequence[Block], backend: str, predictor: Predictor) -> Iterator[Compile]:
    tree = predictor.scanner.tree
    sources = choose_sources(blocks, files_before_generators(tree, blocks), backend)
    paths = {tree.path_of(name): language for name, language in sources.items()}
    for language in sorted(set(paths.values())):
        options = replace(
            path_options(blocks, language, Files(tree, strict=False)),
            defines=tuple(define for block in blocks for define in block.defines),
            hipify=all(block.hipify is not False for block in blocks),
        )
        headers = predictor.headers(options, language, frozenset(paths))
        yield from (Compile(path, language, options, headers) for path in paths if paths[path] == language)


def check_project(project: Project, tree: Tree, base: Path) -> list[Finding]:
    """ROCm's rules for what a ROCm build could compile, and the speed rule where lean headers are off."""
    predictor = Predictor(Scanner(tree))
    findings: list[Finding] = []
    for extension in project.extensions:
        for backend in sorted({"cuda", "rocm"}.intersection(extension.backends)):
            overrides = [o for o in project.overrides + extension.overrides if may_hold(o.condition, backend)]
            always = base_blocks(project, extension, backend)
            blocks = always + blocks_of(overrides, backend)
            sources = Sources(
                roots=roots_of(_compiles(blocks, backend, predictor)),
                base=base,
                dialect=chosen_dialect(blocks, Settings()),
                warps=chosen_warps(blocks, Settings()),
                wave_sizes=_allowed_wave_sizes(always),
            )
            rules = list(RULES) if backend == "rocm" else []
            if any(block.lean_headers is False for block in blocks):
                rules.append(SPEED_RULE)
            findings += _check(sources, rules)
    return sorted(dict.fromkeys(findings), key=lambda finding: (finding.file, finding.line))
