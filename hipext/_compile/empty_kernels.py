"""Kernels that a condition on NVIDIA's GPU or toolkit has left with no code. The code objects show them."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hipext._binary.device_code import code_objects, kernel_sizes
from hipext._binary.elf import open_elf, section_data
from hipext._binary.mangling import qualified_name
from hipext._compile.graph import Graph
from hipext._compile.link import empty_kernels_source
from hipext._compile.ninja_file import Step
from hipext._compile.profiles import compile_as
from hipext._compile.toolchain import uses_rdc
from hipext._plan.model import ExtensionPlan
from hipext._portability.analysis import Analysis
from hipext._system.files import load_checked, save_checked
from hipext._translate.profile import PROFILE, Profile

_NEWER = Profile(900, PROFILE.version)
# Fetching an argument and storing to it takes this much.
_SMALLEST_KERNEL = 16
# These leave a kernel empty for the targets that it is not tuned for.
_LIBRARY = re.compile(r"(rocprim|hipcub|thrust|at)::")


def _empty_in(code: bytes) -> frozenset[str]:
    empty = (name for name, size in kernel_sizes(code).items() if size < _SMALLEST_KERNEL)
    return frozenset(name for name in empty if not _LIBRARY.match(qualified_name(name)))


def _left_empty(graph: Graph, step: Step, found: Analysis, newer: Profile) -> Iterator[str]:
    """A kernel that is empty for a newer NVIDIA GPU too is meant to be."""
    with open_elf(graph.toolchain.workspace.folder / step.output) as elf:
        targets = {_empty_in(code): target for target, code in code_objects(section_data(elf, ".hip_fatbin"))}
    targets.pop(frozenset(), None)
    for empty, target in targets.items():
        other: Path | None = None
        if step.inputs:
            inputs = replace(step.inputs, unit=replace(step.inputs.unit, targets=(target,)))
            flags = [
                "--offload-device-only",
                "--no-gpu-bundle-output",
                *(w for w in step.words if w.startswith("-cuid")),
            ]
            other = compile_as(graph, inputs, newer, flags)
        if other:
            yield from empty - _empty_in(other.read_bytes())
        else:
            yield from (name for name in empty if qualified_name(name).rpartition("::")[2] not in found.blank_kernels)


def _steps_to_read(graph: Graph, extension: ExtensionPlan, found: Analysis) -> list[Step]:
    link = graph.steps[graph.products[extension.name]]
    if uses_rdc(extension):  # Its objects hold no machine code yet.
        return [link]
    steps = (graph.steps[name] for name in link.objects)
    device = ((step, step.inputs) for step in steps if step.inputs and step.inputs.unit.language == "device")
    return [step for step, inputs in device if not inputs.closure.files.isdisjoint(found.level_files)]


def empty_kernels(graph: Graph, extension: ExtensionPlan, found: Analysis, profile: Profile | None) -> list[str]:
    """Their symbols. The answer for an object lies beside it until that is made again."""
    names, newer = set(), _NEWER if profile == PROFILE else PROFILE
    for step in _steps_to_read(graph, extension, found) if found.level_files else ():
        note = graph.toolchain.workspace.folder / f"{step.output}.empty"
        if (own := load_checked(note)) is None:
            save_checked(note, own := sorted(_left_empty(graph, step, found, newer)))
        names.update(own)
    return sorted(names)


def list_for_the_launches(graph: Graph, extension: ExtensionPlan, names: Sequence[str]) -> bool:
    """For `compat/launches.h`, which refuses to launch them. Gives whether the extension must be linked again."""
    workspace = graph.toolchain.workspace
    path = workspace.folder / empty_kernels_source(extension)
    listed = "".join(f"{json.dumps(name)}, " for name in names)
    text = f'extern "C" const char* const hipext_empty_kernels[] = {{{listed}nullptr}};\n' if names else ""
    if text == (path.read_text("utf-8") if path.exists() else ""):
        return False
    if text:
        workspace.write(empty_kernels_source(extension), text)
    else:
        path.unlink()
    return True
