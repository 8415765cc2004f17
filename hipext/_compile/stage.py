"""The hipified copy of the sources. It keeps every file's name and every line's number."""

import codecs
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipext._compile.hipify import hipify
from hipext._compile.inputs import Inputs, reached_files
from hipext._compile.layout import Layout
from hipext._compile.mirror import Mirror
from hipext._compile.workspace import Workspace
from hipext._host.files import load_checked, save_checked
from hipext._host.fingerprints import Fingerprint
from hipext._host.scanner import Scanner
from hipext._host.torch_install import Torch
from hipext._host.tree import is_inside

_QUOTED_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
_BATCH_BYTES = 24 * 2**20


@dataclass(frozen=True)
class _Copy:
    original: str
    is_translated: bool
    own_includes: list[str]
    """hipify renames `"cuda.h"` even where it is the project's own header, so these keep their names."""


def _keep_own_includes(before: str, after: str, own: Sequence[str]) -> str:
    lines = []
    for old, new in zip(before.split("\n"), after.split("\n"), strict=True):
        found = old != new and _QUOTED_INCLUDE.match(old)
        lines.append(old if found and os.fsdecode(found[1].encode("latin-1")) in own else new)
    return "\n".join(lines)


def _translated(copies: Sequence[_Copy], contents: Sequence[bytes], torch: Torch) -> Iterator[bytes]:
    """Latin-1 carries any bytes through hipify, which insists on UTF-8."""
    texts = {
        index: b"\n".join(content.removeprefix(codecs.BOM_UTF8).splitlines()).decode("latin-1") + "\n"
        for index, content in enumerate(contents)
        if copies[index].is_translated
    }
    named = [(os.path.splitext(copies[index].original)[1], text) for index, text in texts.items()]
    results = dict(zip(texts, hipify(named, torch) if texts else [], strict=True))
    for index, content in enumerate(contents):
        if index in texts:
            yield _keep_own_includes(texts[index], results[index], copies[index].own_includes).encode("latin-1")
        else:
            yield content


def _batches(copies: Sequence[_Copy]) -> Iterator[list[_Copy]]:
    batch, size = [], 0
    for copy in copies:
        batch.append(copy)
        if (size := size + os.path.getsize(copy.original)) > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _copies(inputs: Sequence[Inputs], layout: Layout, scanner: Scanner) -> list[_Copy]:
    vendored = {folder for one in inputs for folder in one.headers.system_include_dirs}
    search = list(dict.fromkeys(folder for one in inputs for folder in one.headers.include_dirs))
    ambient = {folder for one in inputs for folder in one.closure.graph.search.ambient}
    sources = {one.source for one in inputs}
    copies = []
    for path in sorted(reached_files(inputs, with_overriding=True)):
        if is_inside(path, ambient) and not is_inside(path, layout.roots):
            continue  # The compiler finds it in place.
        quoted = [include.name for include in scanner.scan(path).includes if include.is_quoted]
        own = [name for name in quoted if scanner.resolve(name, [os.path.dirname(path), *search])]
        # A source is the project's own even where it lies among vendored headers.
        copies.append(_Copy(path, path in sources or not is_inside(path, vendored), own))
    return copies


def stage(inputs: Sequence[Inputs], layout: Layout, workspace: Workspace, scanner: Scanner, torch: Torch) -> None:
    mirror, snapshot, copies = Mirror(workspace.mirror), scanner.snapshot, _copies(inputs, layout, scanner)
    folders = {folder for one in inputs for folder in one.headers.include_dirs + one.headers.system_include_dirs}
    mirror.arrange(
        [copy.original for copy in copies], filter(os.path.isdir, {*layout.roots, *folders, *scanner.passed})
    )
    # Through links a file can have several names, and it has one copy.
    by_place = {mirror.real(copy.original): copy for copy in sorted(copies, key=lambda copy: copy.is_translated)}
    index = workspace.folder / "staged.json"
    earlier, staged, stale = load_checked(index) or {}, {}, []
    for place, copy in by_place.items():
        recipe, made = earlier.get(place, [None, [""]])
        is_current = recipe == [snapshot.digest(copy.original), copy.is_translated, copy.own_includes]
        if is_current and snapshot.digest(workspace.mirror + place, Fingerprint(*made)) == made[0]:
            staged[place] = [recipe, list(snapshot.seen[workspace.mirror + place])]
        else:
            stale.append(copy)
    for batch in _batches(stale):
        contents = [Path(copy.original).read_bytes() for copy in batch]
        for copy, content, result in zip(batch, contents, _translated(batch, contents, torch), strict=True):
            place = mirror.real(copy.original)
            Path(workspace.mirror + place).write_bytes(result)
            snapshot.renew(workspace.mirror + place)
            recipe = [hashlib.sha256(content).hexdigest(), copy.is_translated, copy.own_includes]
            staged[place] = [recipe, list(snapshot.seen[workspace.mirror + place])]
    for copy in copies:
        if mirror.real(copy.original) != copy.original:
            snapshot.renew(workspace.mirror + copy.original)
    if staged != earlier:
        save_checked(index, staged)
