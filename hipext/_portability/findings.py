"""Reading the sources of one extension in their dialect, and applying the rules to them."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from hipext._archs.target import Target
from hipext._plan.headers import Headers
from hipext._plan.model import Dialect, Language, Options
from hipext._plan.options import read_options
from hipext._portability.dialects import code_for_amd, tests_for_rocm
from hipext._portability.places import Place
from hipext._portability.program import Program, Root, read_text
from hipext._portability.rules import LintInput, Rule
from hipext._portability.warps import Evidence, decide
from hipext._sources.text import Include
from hipext._sources.tree import is_inside
from hipext._translate.profile import PROFILE, Profile

EITHER_WAVE = frozenset([32, 64])
_UNPORTED = Dialect("cuda", "nothing in it is written for ROCm")


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    rule: Rule
    reason: str
    place: Place | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason} [{self.rule.name}]. {self.rule.cure}"


class Compile(NamedTuple):
    source: str
    """Its absolute path."""
    language: Language
    options: Options
    headers: Headers


def defines_of(options: Options) -> list[str]:
    return [*options.defines, *(one.value for one in read_options(options.flags) if one.name == "define-macro")]


def has_compat(options: Options) -> bool:
    return not any(define.partition("=")[0] == "HIPEXT_NO_COMPAT" for define in defines_of(options))


def wave_sizes(targets: Iterable[Target], options: Iterable[Options] = ()) -> frozenset[int]:
    sizes = {
        size
        for target in targets
        for size in EITHER_WAVE
        if f"wave{size}" in target.capabilities or not {"wave32", "wave64"} & target.capabilities
    }
    forced = {"-mwavefrontsize64" in one.flags for one in options}
    if forced == {True}:
        return frozenset([64])
    return frozenset(sizes | {64} if True in forced else sizes)


def _root(paths: Sequence[str], language: Language, options: Options, headers: Headers) -> Root:
    graph, sources = headers.graph, set(paths)

    def find(includer: str, include: Include) -> str | None:
        beside = [os.path.dirname(includer)] if include.is_quoted else []
        found = graph.scanner.resolve(include.name, [*beside, *graph.search.folders])
        return None if found and is_inside(found, graph.search.ambient) and found not in sources else found

    def is_translated(path: str) -> bool:
        return rewrites and (path in sources or not is_inside(path, headers.system_include_dirs))

    rewrites = options.hipify and has_compat(options)
    return Root(
        paths=[*headers.read_first, *paths],
        find=find,
        candidates=lambda path: graph.files([path], plain=True),
        defines=defines_of(options),
        is_translated=is_translated,
        is_vendored=lambda path: path not in sources and is_inside(path, headers.system_include_dirs),
        is_for_device=language == "device",
    )


def roots_of(compiles: Iterable[Compile]) -> list[Root]:
    groups = defaultdict(list)
    for one in compiles:
        if os.path.isfile(one.source):
            groups[one.language, one.options, one.headers].append(one.source)
    return [_root(paths, *shared) for shared, paths in groups.items()]


def shown_name(path: str, base: Path) -> str:
    return os.path.relpath(path, base) if is_inside(path, [base]) else path


@dataclass(frozen=True, kw_only=True)
class Sources:
    """One extension's, and what is known about it before they are read."""

    roots: Sequence[Root]
    base: Path
    """Names are shown from here."""
    macros: Sequence[str] = ()
    dialect: Dialect | None = None
    warps: str | None = None
    wave_sizes: frozenset[int] = EITHER_WAVE


def _ported_at(place: Place, base: Path) -> Dialect:
    return Dialect("hip", f"{shown_name(place.source.path, base)}:{place.line} has `{place.what}`")


def lint_input(sources: Sources, profile: Profile = PROFILE) -> LintInput:
    """Only the `cuda` dialect hears of the profile."""
    read = partial(Program, sources.roots, sources.macros, cache(read_text))
    program, dialect, base = read(), sources.dialect, sources.base
    if not dialect and (path := next((p for root in sources.roots for p in root.paths if p.endswith(".hip")), None)):
        dialect = Dialect("hip", f"{shown_name(path, base)} is a HIP source")
    if not dialect and (place := next(tests_for_rocm(program), None)):
        dialect = _ported_at(place, base)
    if not dialect or dialect.name == "cuda":
        as_cuda = read(profile) if program.level_files or program.mentions("__NVCC__") else program
        if not dialect and (place := next(code_for_amd(as_cuda), None)):
            dialect = _ported_at(place, base)
        else:
            program, dialect = as_cuda, dialect or _UNPORTED
    evidence = Evidence(program)
    chosen = "cuda" if dialect.name == "cuda" else sources.warps
    return LintInput(program, dialect, evidence, decide(evidence, chosen, sources.wave_sizes))


def findings_of(linted: LintInput, rules: Iterable[Rule], base: Path) -> Iterator[Finding]:
    """In the order of the files and their lines."""
    found: dict[tuple[str, int, str], Finding] = {}
    is_unported = linted.dialect.reason == _UNPORTED.reason
    for rule in (rule for rule in rules if linted.dialect.name == "hip" or not rule.is_for_ports):
        if is_unported and "USE_ROCM" in rule.cure:
            rule = replace(rule, cure=f'{rule.cure} That would count as a port, so also set rocm.dialect = "cuda".')
        for place in rule.find(linted):
            if not place.source.is_vendored and not place.is_silenced(rule.name):
                name = shown_name(place.source.path, base)
                finding = Finding(name, place.line, rule, rule.reason.format(place.what), place)
                found.setdefault((name, place.line, rule.name), finding)
    return (found[key] for key in sorted(found))
