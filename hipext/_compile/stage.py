"""The hipified copy of the sources. It keeps every file's name and every line's number."""

import codecs
import json
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hipext._compile.inputs import Inputs
from hipext._compile.layout import Layout
from hipext._compile.workspace import Workspace
from hipext._errors import HipextError
from hipext._host.files import stamp_of
from hipext._host.includes import Scanner
from hipext._host.process import last_line, probe
from hipext._host.torch_install import Torch
from hipext._host.tree import is_inside

# hipify puts lines of its own in front. Whatever precedes this one is cut off again.
_FIRST_LINE = "// start of the source\n"
_QUOTED_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')


def _hipify(paths: Sequence[str], torch: Torch) -> list[tuple[list[str], list[str]]]:
    """Each file's lines before and after. Latin-1 carries any bytes through hipify, which insists on UTF-8."""
    contents = [Path(path).read_bytes().removeprefix(codecs.BOM_UTF8) for path in paths]
    texts = [b"\n".join(content.splitlines()).decode("latin-1") + "\n" for content in contents]
    with tempfile.TemporaryDirectory(prefix="hipext-hipify-") as scratch:
        copies = [Path(scratch, f"{index}{Path(path).suffix}") for index, path in enumerate(paths)]
        for copy, text in zip(copies, texts, strict=True):
            copy.write_text(_FIRST_LINE + text, encoding="utf-8")
        script = Path(__file__).with_name("run_hipify.py")
        result = probe([sys.executable, "-I", "-X", "utf8", script, torch.folder / "utils" / "hipify", scratch])
        if result.returncode:
            raise HipextError(f"the hipify of the torch in {torch.folder} failed: {last_line(result.stderr)}")
        results = [copy.read_text(encoding="utf-8").partition(_FIRST_LINE)[2] for copy in copies]
    return [(before.split("\n"), after.split("\n")) for before, after in zip(texts, results, strict=True)]


def _keep_own_includes(before: list[str], after: list[str], folders: Sequence[str], scanner: Scanner) -> bytes:
    """hipify renames `"cuda.h"` even where it is the project's own header."""
    for index, (old, new) in enumerate(zip(before, after, strict=True)):
        if old != new and (found := _QUOTED_INCLUDE.match(old)) and scanner.resolve(found[1], folders):
            after[index] = old
    return "\n".join(after).encode("latin-1")


def stage(inputs: Sequence[Inputs], layout: Layout, workspace: Workspace, scanner: Scanner, torch: Torch) -> None:
    vendored = {folder for one in inputs for folder in one.system_include_dirs}
    search = list(dict.fromkeys(folder for one in inputs for folder in one.include_dirs))
    # A source is the project's own even where it lies among vendored headers.
    sources = {one.source for one in inputs}
    paths = {layout.name_of(path, staged=True): path for path in {p for one in inputs for p in one.closure.files}}
    wanted = {
        name: [scanner.scan(path).digest, path in sources or not is_inside(path, vendored)]
        for name, path in paths.items()
    }
    index, staged = workspace.folder / "staged.json", {}
    with suppress(OSError, ValueError, TypeError):
        staged = dict(json.loads(index.read_bytes()))
    for folder in workspace.folder.glob(".staged*"):
        for path in folder.rglob("*"):
            if path.is_file() and str(path.relative_to(workspace.folder)) not in wanted:
                path.unlink()  # It could hide a header of the same name in a later folder.
    for folder_name in (*search, *vendored):
        (workspace.folder / layout.name_of(folder_name, staged=True)).mkdir(parents=True, exist_ok=True)

    def state_of(name: str) -> list[object]:
        return [*wanted[name], stamp_of(workspace.folder / name)]

    stale = [name for name in wanted if staged.get(name) != state_of(name)]
    if not stale:
        return
    index.unlink(missing_ok=True)
    translated = [name for name in stale if wanted[name][1]]
    for name, lines in zip(translated, _hipify([paths[name] for name in translated], torch), strict=True):
        workspace.write(name, _keep_own_includes(*lines, [os.path.dirname(paths[name]), *search], scanner))
    for name in set(stale) - set(translated):
        workspace.write(name, Path(paths[name]).read_bytes())
    workspace.write(index.name, json.dumps({name: state_of(name) for name in wanted}))
