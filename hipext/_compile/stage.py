"""The hipified copy of the sources. It keeps every file's name and every line's number."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from hipext._compile.hipify import hipify
from hipext._compile.inputs import Inputs, reached_files
from hipext._compile.layout import Layout
from hipext._compile.mirror import Mirror
from hipext._compile.repairs import Repairs
from hipext._compile.workspace import Workspace
from hipext._machine.facts import Host
from hipext._machine.torch_install import Torch
from hipext._portability.analysis import Analysis
from hipext._portability.findings import has_compat
from hipext._sources.scanner import Scanner
from hipext._sources.text import Text, encode
from hipext._sources.tree import is_inside
from hipext._system.files import digest_of, hash_file, load_checked, read_bytes, save_checked
from hipext._system.fingerprints import Fingerprint
from hipext._translate.edits import Context
from hipext._translate.rewrite import rewrite

_BATCH_BYTES = 24 * 2**20


@dataclass(frozen=True)
class _Copy:
    original: str
    context: Context | None
    """`None` for a file that is not translated."""

    def recipe(self, digest: str) -> list[str]:
        return [digest, repr(self.context)]


def translation_digest() -> str:
    """Of the code that decides what the copy holds and which macros go with it."""
    package = Path(__file__).parent.parent
    paths = sorted(path for name in ("_translate", "_portability") for path in (package / name).glob("*.py"))
    return digest_of(
        [
            hash_file(path)
            for path in [*paths, *(package / f"_sources/{name}.py" for name in ("text", "lexer", "outline"))]
        ]
    )


def _translated(copies: Sequence[_Copy], contents: Sequence[bytes], torch: Torch) -> Iterator[bytes]:
    rewritten = {
        copy: rewrite(Text.of(content).raw.removesuffix("\n") + "\n", copy.context)
        for copy, content in zip(copies, contents, strict=True)
        if copy.context
    }
    named = [(os.path.splitext(copy.original)[1], text.for_hipify) for copy, text in rewritten.items()]
    results = dict(zip(rewritten, hipify(named, torch) if rewritten else [], strict=True))
    for copy, content in zip(copies, contents, strict=True):
        yield encode(rewritten[copy].completed(results[copy])) if copy in rewritten else content


def _batches(copies: Sequence[_Copy]) -> Iterator[list[_Copy]]:
    batch, size = [], 0
    for copy in copies:
        batch.append(copy)
        if (size := size + os.path.getsize(copy.original)) > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _shared_context(host: Host, analyses: Sequence[Analysis]) -> Context:
    """Extensions share one copy of a file, so a name that any of them defines is left alone in all."""
    folders = host.toolkit.include_dirs if host.toolkit else ()
    return Context(
        suffix="",
        own_names=tuple(sorted({name for analysis in analyses for name in analysis.own_names})),
        opened=tuple(sorted({name for analysis in analyses for name in analysis.opened})),
        declared_templates=tuple(sorted({name for analysis in analyses for name in analysis.declared_templates})),
        uses_cub=any(analysis.uses_cub for analysis in analyses),
        # /usr/include may hold NVIDIA's own.
        has_libhipcxx=any((folder / "cuda/std").is_dir() and not (folder / "cuda.h").exists() for folder in folders),
    )


def _header_folders(inputs: Sequence[Inputs]) -> set[str]:
    return {folder for one in inputs for folder in one.headers.include_dirs + one.headers.system_include_dirs}


def _tested_through_macros(inputs: Sequence[Inputs], reached: set[str], scanner: Scanner) -> set[str]:
    """The files of any kind that `__has_include(MACRO)` could ask for. One that is not copied reads as absent."""
    folders = {os.path.dirname(path) for path in reached if scanner.scan(path).has_computed_test}
    if not folders:
        return set()
    folders |= _header_folders(inputs)
    flags = {flag for one in inputs for flag in one.unit.options.defines + one.unit.options.flags}
    texts = chain(map(read_bytes, reached), map(os.fsencode, flags))
    words = {word for text in texts for word in re.findall(rb"[\w.+-]+", text)}
    files = (path for folder in folders for path in scanner.tree.walk(folder, ("",), deep=True))
    named = (path for path in files if os.fsencode(os.path.basename(path)) in words)
    return {path for path in named if os.path.getsize(path) < _BATCH_BYTES}


def _copies(inputs: Sequence[Inputs], layout: Layout, scanner: Scanner, shared: Context) -> list[_Copy]:
    vendored = {folder for one in inputs for folder in one.headers.system_include_dirs}
    search = list(dict.fromkeys(folder for one in inputs for folder in one.headers.include_dirs))
    ambient = {folder for one in inputs for folder in one.closure.graph.search.ambient}
    sources = {one.source for one in inputs}
    plain_options = {options for options in {one.unit.options for one in inputs} if not has_compat(options)}
    without_compat = reached_files([one for one in inputs if one.unit.options in plain_options])
    as_cuda = reached_files([one for one in inputs if one.extension.dialect and one.extension.dialect.name == "cuda"])
    copies = []
    reached = reached_files(inputs, with_overriding=True)
    for path in sorted(reached | _tested_through_macros(inputs, reached, scanner)):
        if is_inside(path, ambient) and not is_inside(path, layout.roots):
            continue  # The compiler finds it in place.
        own = tuple(
            Text.of(os.fsencode(include.name)).raw
            for include in scanner.scan(path).includes
            if scanner.resolve(include.name, [os.path.dirname(path), *search] if include.is_quoted else search)
        )
        context = replace(
            shared,
            suffix=os.path.splitext(path)[1],
            own_includes=own,
            has_compat=path not in without_compat,
            has_profile=path in as_cuda,
        )
        # A source is the project's own even where it lies among vendored headers.
        copies.append(_Copy(path, context if path in sources or not is_inside(path, vendored) else None))
    return copies


def stage(
    inputs: Sequence[Inputs],
    layout: Layout,
    workspace: Workspace,
    scanner: Scanner,
    host: Host,
    analyses: Sequence[Analysis],
    repairs: Repairs,
) -> None:
    mirror, snapshot = Mirror(workspace.mirror), scanner.snapshot
    copies = _copies(inputs, layout, scanner, _shared_context(host, analyses))
    folders = {*layout.roots, *_header_folders(inputs), *scanner.passed}
    mirror.arrange([copy.original for copy in copies], filter(os.path.isdir, folders))
    # Through links a file can have several names, and it has one copy.
    by_place = {mirror.real(copy.original): copy for copy in sorted(copies, key=lambda copy: bool(copy.context))}
    index = workspace.folder / "staged.json"
    earlier, staged, stale = load_checked(index) or {}, {}, []
    for place, copy in by_place.items():
        recipe, made = earlier.get(place, [None, [""]])
        is_current = recipe == copy.recipe(snapshot.digest(copy.original))
        if is_current and snapshot.digest(workspace.mirror + place, Fingerprint(*made)) == made[0]:
            staged[place] = [recipe, list(snapshot.seen[workspace.mirror + place])]
        else:
            stale.append(copy)
    for batch in _batches(stale):
        contents = [read_bytes(copy.original) for copy in batch]
        for copy, content, result in zip(batch, contents, _translated(batch, contents, host.torch), strict=True):
            place = mirror.real(copy.original)
            recipe = copy.recipe(hashlib.sha256(content).hexdigest())
            staged[place] = [recipe, list(snapshot.write(workspace.mirror + place, repairs.applied(place, result)))]
    for copy in copies:
        if mirror.real(copy.original) != copy.original:
            snapshot.renew(workspace.mirror + copy.original)
    if staged != earlier:
        save_checked(index, staged)
