"""Reads the AMD kernels of a wheel or a library, with the tools of ROCm's LLVM."""

import io
import os
import re
import struct
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from elftools.elf.elffile import ELFFile

_TYPES = {"__hip_bfloat16": "bf16", "__half": "fp16"}
_COMPRESSED, _PLAIN = b"CCOB", b"__CLANG_OFFLOAD_BUNDLE__"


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
        raise SystemExit(f"{program} does not exist. Set ROCM_HOME to your ROCm.")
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


def _without_padding(bundle: bytes) -> bytes:
    """LLVM's bundler fails on bytes after a compressed bundle. Its size has 32 bits in version 2, and then 64."""
    if not bundle.startswith(_COMPRESSED):
        return bundle
    return bundle[: struct.unpack_from("<I" if bundle[4] == 2 else "<Q", bundle, 8)[0]]


def _bundles(library: bytes) -> list[bytes]:
    """One for each source file, with its code for all targets. Each starts on a page."""
    section = ELFFile(io.BytesIO(library)).get_section_by_name(".hip_fatbin")
    data = section.data() if section else b""
    starts = [at for at in range(0, len(data), 4096) if data.startswith((_COMPRESSED, _PLAIN), at)]
    return [_without_padding(data[start:end]) for start, end in pairwise([*starts, len(data)])]


def kernels_in(path: Path, targets: list[str]) -> Iterator[Kernel]:
    """Of those targets, or of all if there are none."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as wheel:
            libraries = [wheel.read(name) for name in wheel.namelist() if name.endswith(".so")]
    else:
        libraries = [path.read_bytes()]
    with tempfile.TemporaryDirectory() as folder:
        bundle, code_object = Path(folder, "bundle"), Path(folder, "code_object")
        bundler = partial(_llvm, "clang-offload-bundler", "--type=o", f"--input={bundle}")
        for data in chain.from_iterable(map(_bundles, libraries)):
            bundle.write_bytes(data)
            for entry in bundler("--list").split():
                target = entry.partition("--")[2]
                if target.startswith("gfx") and (not targets or target in targets):
                    bundler("--unbundle", f"--targets={entry}", f"--output={code_object}")
                    yield from _kernels_of(code_object)
