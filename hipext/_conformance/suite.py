"""The programs and their recorded values. The memory's layout is that of `programs/program.cuh`."""

import ctypes
import lzma
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hipext._errors import HipextError

PROGRAMS = Path(__file__).with_name("programs")
RECORDED = Path(__file__).with_name("recorded")
BLOCK, THREADS, MOST_ROWS = (16, 15), 240, 1024


class Program(NamedTuple):
    name: str
    source: Path


def sources() -> list[Path]:
    return sorted(PROGRAMS.glob("*.cu"))


def programs_in(source: Path) -> list[Program]:
    return [Program(name, source) for name in re.findall(r"(?m)^PROGRAM\((\w+)\)", source.read_text("utf-8"))]


def run_on_the_gpu(library: ctypes.CDLL, name: str) -> bytes:
    """The memory that the program leaves."""
    memory = ctypes.create_string_buffer(4 * (THREADS + 2) * MOST_ROWS)
    function = library[f"run_{name}"]
    function.restype = ctypes.c_char_p
    if complaint := function(memory):
        raise HipextError(complaint.decode())
    return memory.raw


def lines_in(memory: bytes) -> list[int]:
    """For each row of values, the line of source that wrote it."""
    return list(filter(None, memoryview(memory).cast("I")[THREADS * MOST_ROWS :][:MOST_ROWS]))


def values_in(memory: bytes) -> bytes:
    return memory[: 4 * THREADS * len(lines_in(memory))]


def differences(program: Program, memory: bytes) -> Iterator[str]:
    """One for each row that is not NVIDIA's."""
    got = memoryview(values_in(memory)).cast("I")
    wanted = memoryview(lzma.decompress((RECORDED / f"{program.name}.xz").read_bytes())).cast("I")
    if len(got) != len(wanted):
        yield f"{program.source.name}: {program.name} gave {len(got) // THREADS} rows, not {len(wanted) // THREADS}"
        return
    for row, line in enumerate(lines_in(memory)):
        wrong = (index for index in range(row * THREADS, (row + 1) * THREADS) if got[index] != wanted[index])
        if (index := next(wrong, None)) is not None:
            place = f"{program.source.name}:{line}, row {row}, thread {index % THREADS}"
            yield f"{place}: {got[index]:#x}, not {wanted[index]:#x}"
