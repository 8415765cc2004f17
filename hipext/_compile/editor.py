"""`build/compile_commands.json`, for clangd and other editors.

clangd cannot read nvcc's options, and must be shown the user's files where the compiler gets a hipified copy. An
entry for such a file is written in clang's terms, and its program is a script that runs the build's own command.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hipext._compile.graph import Graph
from hipext._compile.inputs import reached_files
from hipext._compile.ninja_file import Step
from hipext._compile.toolchain import Toolchain
from hipext._plan.options import read_options
from hipext._sources.tree import Tree
from hipext._system.files import digest_of, read_bytes, write_if_changed

FOLDER = "editor"
_SCRIPT = """\
# Runs the build's own command for an entry of compile_commands.json, with any arguments that were added to it.
import json, os, sys

with open(os.path.join(os.path.dirname(__file__), "commands.json"), "rb") as stream:
    commands = json.load(stream)
shown, real = next(commands[word] for word in sys.argv if word in commands)
os.execvp(real[0], real + [word for word in sys.argv[1:] if word not in shown])
"""
_UNDERSTOOD_BY_CLANG = ("define-macro", "undefine-macro", "include-path", "system-include", "pre-include", "std")
_CUDA_NAME = re.compile(rb"[A-Za-z_]\w*")
# torch's headers ask about `__CUDACC__` and its kin, so those stay undefined.
_DEFINABLE = re.compile(rb"(?!__CUDA|CUDA(RT)?_VERSION)(?i:\w*cu|__nv)")
_INCLUDE = re.compile(rb'\s*#\s*include\s*[<"]([\w/.-]+)[>"]')


def _for_clangd(step: Step, toolchain: Toolchain) -> list[str]:
    """Only what decides a file's meaning, since an editor's clang is often older than the compiler."""
    assert step.inputs
    own = [toolchain.workspace.spelled_out(word, originals=True) for word in step.arguments[1:]]
    kept = [word for option in read_options(own) if option.name in _UNDERSTOOD_BY_CLANG for word in option.tokens]
    language, toolkit = step.inputs.unit.language, toolchain.host.toolkit
    if language != "device" or not toolkit:
        return ["-x", language, *kept]
    # clangd parses the host's side, and needs no more of the toolkit than its headers.
    if toolchain.hipifies:
        kind = ["-x", "hip", f"--rocm-path={toolkit.root}", f"--hip-version={toolkit.hip_version}"]
    else:
        kind = ["-x", "cuda", f"--cuda-path={toolkit.root}", "--no-cuda-version-check", "-Wno-unknown-cuda-version"]
    return [*kind, "--cuda-host-only", "-nogpulib", *kept]


def _renamed(original: bytes, copy: bytes) -> Iterator[tuple[bool, bytes, bytes]]:
    """Each header (`True`) and each identifier that has another name in the copy."""
    for old, new in zip(original.splitlines(), copy.splitlines(), strict=False):
        if old == new:
            continue
        if (before := _INCLUDE.match(old)) and (after := _INCLUDE.match(new)):
            yield True, before[1], after[1]
        elif len(names := _CUDA_NAME.findall(old)) == len(others := _CUDA_NAME.findall(new)):
            pairs = zip(names, others, strict=True)
            yield from ((False, one, other) for one, other in pairs if one != other and _DEFINABLE.match(one))


def _write_cuda_names(graph: Graph, files: Iterable[str]) -> list[str]:
    """Lets an editor read CUDA's names on ROCm. Gives the flags for that."""
    workspace, renames = graph.toolchain.workspace, set[tuple[bool, bytes, bytes]]()
    for path in files:
        with suppress(OSError):
            renames.update(_renamed(read_bytes(path), read_bytes(workspace.mirror + path)))
    folder, macros = workspace.folder / FOLDER / "include", []
    for is_header, old, new in sorted(renames):
        if not is_header:
            macros.append(b"#ifndef %b\n#define %b %b\n#endif\n" % (old, old, new))
        elif old != new and b".." not in old and not old.startswith(b"/"):
            write_if_changed(folder / old.decode(), b"#include <%b>\n" % new)
    write_if_changed(folder / "cuda_names.h", b"".join(macros))
    return [f"-I{folder}", "-include", str(folder / "cuda_names.h")]


def database_of(tree: Tree) -> Path:
    """It follows the build folders out of the project, when they are moved."""
    is_usual = tree.build_base == tree.root / "build" / "hipext"
    return (tree.build_base.parent if is_usual else tree.build_base) / "compile_commands.json"


def own_entries(path: Path) -> list[Any] | None:
    """`None` for another tool's database, which is left alone."""
    if not os.path.lexists(path):
        return []
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        entries = json.loads(path.read_bytes())
        if entries and not path.is_symlink() and all(one["output"].startswith(f"{FOLDER}/hipext-") for one in entries):
            return list(entries)
    return None


def write_compile_commands(graph: Graph, *, has_changed: bool, is_part: bool) -> None:
    """A build of a part of the project keeps the entries of the other files."""
    toolchain, workspace = graph.toolchain, graph.toolchain.workspace
    path, script = database_of(toolchain.host.tree), workspace.folder / FOLDER / "c++"
    earlier = own_entries(path)
    if earlier is None:
        return
    is_of_this_folder = bool(earlier) and earlier[0]["directory"] == str(workspace.folder)
    if is_of_this_folder and not has_changed:
        return
    inputs = [step.inputs for step in graph.steps.values() if step.inputs]
    names = _write_cuda_names(graph, reached_files(inputs)) if toolchain.hipifies else []
    entries, commands = [], {}
    for step in graph.steps.values():
        if not step.inputs:
            continue
        output = f"{FOLDER}/hipext-{digest_of(step.output)[:12]}.o"
        real = toolchain.spelled_out([*step.arguments, "-c", step.source, "-o", output], step.inputs.unit)
        files = ["-c", step.inputs.source, "-o", output]
        shown = real
        if step.inputs.unit.language == "device" or step.source.startswith(".staged"):
            shown = [str(script), *_for_clangd(step, toolchain), *names, *files]
            commands[output] = [shown, real]
        entries.append(
            {"directory": str(workspace.folder), "file": step.inputs.source, "arguments": shown, "output": output}
        )
    python = shlex.quote(os.path.realpath(sys.executable))
    write_if_changed(script, f'#!/bin/sh\nexec {python} -I "$0.py" "$@"\n', mode=0o755)
    write_if_changed(script.with_suffix(".py"), _SCRIPT)
    write_if_changed(script.with_name("commands.json"), json.dumps(commands))
    sources = {one.source for one in inputs}
    entries += [entry for entry in earlier if is_part and entry["file"] not in sources]
    write_if_changed(path, json.dumps(entries, indent=1))
