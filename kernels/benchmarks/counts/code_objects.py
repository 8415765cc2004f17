"""Reads the AMD kernels of a wheel or a library, with the tools of ROCm's LLVM."""

import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

_TYPES = {"__hip_bfloat16": "bf16", "__half": "fp16"}


class Instruction(NamedTuple):
    label: str | None
    """The name by which branches reach it."""
    opcode: str
    operands: list[str]


@dataclass(frozen=True)
class Kernel:
    target: str
    name: str
    metadata: dict[str, Any]
    """The fields of "Code Object V5 Metadata" in LLVM's AMDGPU manual."""
    instructions: list[Instruction]


def _llvm(tool: str, *arguments: str | Path, text: str | None = None) -> str:
    program = Path(os.environ.get("ROCM_HOME", "/opt/rocm"), "llvm/bin", tool)
    if not program.exists():
        raise SystemExit(f"{program} does not exist. Set ROCM_HOME to a ROCm with LLVM 21 or later.")
    return subprocess.run([program, *arguments], input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def _functions(code_object: Path) -> dict[str, list[Instruction]]:
    functions: dict[str, list[Instruction]] = {}
    body: list[Instruction] = []
    label = None
    for line in _llvm("llvm-objdump", "-d", "--symbolize-operands", "--no-leading-addr", code_object).splitlines():
        if symbol := re.fullmatch(r"<(.+)>:", line):
            label = symbol[1]
            if not re.fullmatch(r"L\d+", label):
                body = functions[label] = []
        elif line.startswith("\t"):
            opcode, _, operands = line.partition("//")[0].strip().partition(" ")
            body.append(Instruction(label, opcode, operands.strip().split(", ")))
            label = None
    return functions


def _readable(demangled: str) -> str:
    name = re.sub(r"^void |kernels::|\(anonymous namespace\)::", "", demangled)
    name = re.sub(r"\([^()]*\)$", "", name)
    return re.sub("|".join(_TYPES), lambda found: _TYPES[found[0]], name)


def _kernels_of(code_object: Path) -> Iterator[Kernel]:
    notes = _llvm("llvm-readelf", "--notes", code_object)
    metadata = yaml.load(notes[notes.index("amdhsa.kernels") : notes.rindex("...")], yaml.CSafeLoader)
    target, described = metadata["amdhsa.target"].partition("--")[2], metadata["amdhsa.kernels"]
    names = _llvm("llvm-cxxfilt", text="\n".join(kernel[".name"] for kernel in described)).splitlines()
    functions = _functions(code_object)
    for name, kernel in zip(names, described, strict=True):
        yield Kernel(target, _readable(name), kernel, functions[kernel[".name"]])


def kernels_in(path: Path, targets: list[str]) -> Iterator[Kernel]:
    """Of those targets, or of all if there are none."""
    with tempfile.TemporaryDirectory() as folder:
        if zipfile.is_zipfile(path):
            shutil.unpack_archive(path, folder, "zip")
        else:
            shutil.copy(path, Path(folder, "library.so"))
        for library in sorted(Path(folder).rglob("*.so")):
            _llvm("llvm-objdump", "--offloading", library)  # Writes each code object beside the library.
        for code_object in sorted(Path(folder).rglob("*--gfx*")):
            if not targets or code_object.name.partition("--")[2] in targets:
                yield from _kernels_of(code_object)
