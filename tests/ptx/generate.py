"""Writes the programs of `forms.py`, and keeps a digest of what they gave on an NVIDIA GPU. It needs ptxas.

    python -m tests.ptx.generate programs FOLDER
    python -m tests.conformance.record --into FOLDER FOLDER/*.cu
    python -m tests.ptx.generate digests FOLDER

`ptx_forms.cu` has each choice of each pattern at least once, and belongs with the other conformance programs. The files
`every_*.cu` have all the combinations, on more operands.
"""

import argparse
import lzma
import re
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from hipext._conformance import suite
from tests.ptx import forms

DIGESTS = Path(__file__).with_name("digests.txt.xz")
_FORMS_IN_A_PROGRAM, _ROUNDS = 120, 4
_REGISTERS = {"h": "b16", "r": "b32", "l": "b64", "f": "f32", "d": "f64"}


def valid(statements: Sequence[str]) -> set[str]:
    """Those that ptxas takes for compute capability 8.0."""

    def with_registers(statement: str) -> str:
        text, kinds = forms.numbered(statement)
        return re.sub(r"%(\d)", lambda found: f"%{forms.constraint(kinds[int(found[1])])}{found[1]}", text)

    registers = " ".join(f".reg .{kind} %{letter}<9>;" for letter, kind in _REGISTERS.items())
    head = [".version 8.4", ".target sm_80", ".address_size 64", f".entry trial() {{ {registers}"]
    left = list(statements)
    with tempfile.TemporaryDirectory() as folder:
        while True:
            Path(folder, "trial.ptx").write_text("\n".join([*head, *map(with_registers, left), "}"]))
            result = subprocess.run(["ptxas", "-arch=sm_80", "trial.ptx"], cwd=folder, capture_output=True, text=True)
            if not result.returncode:
                return set(left)
            wrong = {int(line) for line in re.findall(r"line (\d+); (?:error|fatal)", result.stderr)}
            assert wrong, result.stderr
            left = [one for line, one in enumerate(left, len(head) + 1) if line not in wrong]


def _sample(pattern: str, accepted: set[str]) -> Iterator[str]:
    """Few statements that have each choice between them, and each instruction."""
    left = {one: set(enumerate(choices)) for one, choices in forms.expanded(pattern) if one in accepted}
    while left:
        best = max(left, key=lambda one: (len(left[one]), zlib.crc32(one.encode())))
        yield best
        covered = left.pop(best)
        left = {one: choices - covered for one, choices in left.items() if choices - covered}


def _sample_source(accepted: set[str]) -> str:
    lines = ["// Written by tests/ptx/generate.py.", '#include "ptx.cuh"', "", "// clang-format off"]
    for family, patterns in forms.PATTERNS.items():
        statements = dict.fromkeys(one for pattern in patterns for one in _sample(pattern, accepted))
        lines += [
            f"PROGRAM(ptx_{family}) {{",
            "  const PtxOperands a(thread % 124, 0), b(thread % 124, 1), c(thread % 124, 2);",
        ]
        lines += [*(f"  {forms.line_of_source(one)}" for one in statements), "}", ""]
    return "\n".join([*lines, "// clang-format on", ""])


def programs(family: str, statements: Sequence[str]) -> dict[str, Sequence[str]]:
    starts = range(0, len(statements), _FORMS_IN_A_PROGRAM)
    return {f"every_{family}_{start}": statements[start : start + _FORMS_IN_A_PROGRAM] for start in starts}


def source(name: str, statements: Sequence[str]) -> str:
    return "\n".join(
        [
            '#include "ptx.cuh"',
            f"PROGRAM({name}) {{",
            "#pragma unroll 1",
            f"for (int index = thread; report.row < {_ROUNDS * sum(map(_rows, statements))}; index += kThreads) {{",
            "const PtxOperands a(index, 0), b(index, 1), c(index, 2);",
            *map(forms.line_of_source, statements),
            "}}\n",
        ]
    )


def _rows(statement: str) -> int:
    return 2 if forms.numbered(statement)[1][0].endswith("64") else 1


def values_of_each(statements: Sequence[str], values: bytes) -> Iterator[bytes]:
    start, stride = 0, len(values) // _ROUNDS
    for statement in statements:
        size = 4 * suite.THREADS * _rows(statement)
        yield b"".join(values[start + stride * index :][:size] for index in range(_ROUNDS))
        start += size


def digest(values: bytes) -> str:
    return f"{zlib.crc32(values):08x}"


def recorded(family: str) -> dict[str, str]:
    """The digest of each statement."""
    rows = (line.split(" ", 2) for line in lzma.decompress(DIGESTS.read_bytes()).decode().splitlines())
    return {statement: value for name, value, statement in rows if name == family}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["programs", "digests"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    folder, lines, accepted = arguments.folder, [], set()
    for family, patterns in forms.PATTERNS.items():
        statements = list(dict.fromkeys(one for pattern in patterns for one, _ in forms.expanded(pattern)))
        accepted |= valid(statements)
        for name, own in programs(family, [one for one in statements if one in accepted]).items():
            if arguments.step == "programs":
                (folder / f"{name}.cu").write_text(source(name, own))
            else:
                values = values_of_each(own, lzma.decompress((folder / f"{name}.xz").read_bytes()))
                lines += [f"{family} {digest(its)} {one}\n" for one, its in zip(own, values, strict=True)]
    if arguments.step == "programs":
        (folder / "ptx_forms.cu").write_text(_sample_source(accepted))
        for header in suite.PROGRAMS.glob("*.cuh"):
            shutil.copy(header, folder)
    else:
        DIGESTS.write_bytes(lzma.compress("".join(lines).encode()))


if __name__ == "__main__":
    main()
