"""Runs the optimised LLVM IR that ROCm's clang made for an AMD target on the CPU, with that target's wave size.

So HIP's real headers and device libraries take part. Only the intrinsics in intrinsics/ are fakes.
"""

import ctypes
import os
import shutil
import tempfile
from ctypes import POINTER, c_char_p, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from hipext._conformance.suite import BLOCK, MOST_ROWS, THREADS
from tests.conformance import simulator_lowering as lowering
from tests.rig import prepared
from tests.support import run

HERE = Path(__file__).parent
MOST_SHARED_BYTES = 64 * 1024
_CPU = "x86-64-v3"
# A block is named after the function that was inlined there, and LLVM would cut two long names to the same one.
_WHOLE_NAMES = "-non-global-value-max-name-size=1000000"


class SimulationError(Exception):
    """A launch did not end well. The message starts with what the kernel printed."""


class FaultError(SimulationError):
    """It would fail on the GPU: by a trap, an assertion, or an access out of bounds."""


class HangError(SimulationError):
    """It would never end."""


class NotRunError(SimulationError):
    """The simulator lacks something that it reached, so nothing is known of its result."""


class RaceError(SimulationError):
    """Two waves used shared memory with no barrier between them, and the launch was to stop at that."""


@dataclass
class Region:
    """Global memory. A launch changes `content`, and notes in `types` what each byte was `Stored` as."""

    address: int
    content: np.ndarray
    types: np.ndarray = field(init=False)

    def __post_init__(self):
        self.types = np.zeros_like(self.content)

    @classmethod
    def holding(cls, content, address=None):
        copy = np.frombuffer(content, np.uint8).copy()
        return cls(copy.ctypes.data if address is None else address, copy)

    @property
    def pointer(self):
        return self.address.to_bytes(8, "little")


@dataclass(frozen=True)
class Variation:
    """What a GPU is free to do otherwise. A result that changes with it is not fixed by the source."""

    order: int = 0
    """Of blocks, waves and lanes: 0 is forwards, 1 is backwards, and any other is the seed of a shuffle."""
    rounding: int = 0
    """0 is to the nearest, 1 is down, 2 is up, and any other is the seed of a choice of those for each operation."""
    unset_byte: int = 0xCD
    """What fills shared and private memory at first, and lies beside an allocation."""
    fuses: bool = True
    """Whether a product and a sum are rounded once, where the source leaves that to the compiler."""
    stops_at_race: bool = False


class _Region(ctypes.Structure):
    _fields_ = (("address", c_uint64), ("size", c_uint64), ("bytes", c_void_p), ("types", c_void_p))


class _Launch(ctypes.Structure):
    _fields_ = (
        ("entry", c_void_p),
        ("arguments", POINTER(c_void_p)),
        ("regions", POINTER(_Region)),
        *((name, c_uint32) for name in ("region_count", "wave_size", "shared_bytes")),
        *((name, c_uint32 * 3) for name in ("grid", "block")),
        *((name, c_uint32) for name in ("order", "rounding", "unset_byte", "fuses", "stops_at_race")),
    )


def _compiled(source):
    def make(folder):
        flags = ["-std=c++20", "-O2", f"-march={_CPU}", "-frounding-math", "-fPIC", "-fno-semantic-interposition"]
        run("g++", *flags, f"-I{HERE}", "-c", source, "-o", folder / "part.o")

    headers = [path.read_bytes() for path in sorted([*HERE.glob("simulator*.h"), *HERE.glob("intrinsics/*.h")])]
    return prepared(f"simulator-{source.stem}", source, make, headers) / "part.o"


@cache
def _runtime():
    parts = [_compiled(path) for path in sorted([*HERE.glob("simulator*.cpp"), *HERE.glob("intrinsics/*.cpp")])]

    def link(folder):
        run("g++", "-shared", "-Wl,-z,defs,-Bsymbolic", *parts, "-o", folder / "runtime.so")

    return prepared("simulator", __file__, link, parts) / "runtime.so"


def _build(text, library):
    llvm = Path(os.environ["ROCM_HOME"], "llvm/bin")
    source, compiled = library.with_suffix(".ll"), library.with_suffix(".o")
    source.write_text(text)
    target = ["-mtriple=x86_64-linux-gnu", f"-mcpu={_CPU}", "-relocation-model=pic"]
    run(llvm / "llc", "-O0", _WHOLE_NAMES, *target, "-filetype=obj", source, "-o", compiled)
    builtins = run(llvm / "clang", "-rtlib=compiler-rt", "-print-libgcc-file-name").stdout.strip()
    run("gcc", "-shared", "-Wl,-z,defs", compiled, _runtime(), builtins, "-lm", "-o", library)


class Simulator:
    def __init__(self, ir, wave_size, kernels=None):
        """`ir` is the path of a module. `kernels` names those that will be launched, if not all."""
        self._wave_size = wave_size
        text = ir.read_text()
        # The files stay after a failure, whose message names them.
        folder = Path(tempfile.mkdtemp(prefix="simulator-"))
        (folder / "amd.ll").write_text(lowering.before_the_passes(text))
        (folder / "kernels").write_text("\n".join(kernels or lowering.kernels_in(text)))
        passes = [f"-passes={lowering.PASSES}", f"-internalize-public-api-file={folder}/kernels", "-strip-debug"]
        module = lowering.Module(
            run(Path(os.environ["ROCM_HOME"], "llvm/bin/opt"), "-S", _WHOLE_NAMES, *passes, folder / "amd.ll").stdout
        )
        self._kernels = {kernel.name: (number, len(kernel.parameters)) for number, kernel in enumerate(module.kernels)}
        self._variables = module.variables
        _build(module.for_the_cpu(), folder / "cpu.so")
        self._library = ctypes.CDLL(str(folder / "cpu.so"))
        shutil.rmtree(folder)

    def variables(self):
        """A new region for each variable in global and constant memory, with its initial value."""
        places = ((c_uint64 * 2).in_dll(self._library, f"variable.{index}") for index in range(len(self._variables)))
        return {
            name: Region.holding(ctypes.string_at(address, size), address)
            for name, (address, size) in zip(self._variables, places, strict=True)
        }

    def _sizes(self, kernel):
        number, count = self._kernels[kernel]
        return list((c_uint32 * (count + 1)).in_dll(self._library, f"sizes.{number}"))

    def argument_sizes(self, kernel):
        return self._sizes(kernel)[1:]

    def launch(self, kernel, grid, block, arguments, regions, shared_bytes=0, variables=None, variation=None):
        """`arguments` holds the bytes of each. Gives what the kernel printed, or raises a `SimulationError`."""
        static_bytes, *sizes = self._sizes(kernel)
        if sizes != list(map(len, arguments)):
            raise NotRunError(f"its arguments have {sizes} bytes, not {list(map(len, arguments))}")
        if static_bytes + shared_bytes > MOST_SHARED_BYTES:
            raise NotRunError(
                f"it needs {static_bytes + shared_bytes} bytes of shared memory, and the target has 64 KB"
            )
        copies = list(map(Region.holding, arguments))
        regions = [*regions, *copies, *(variables or self.variables()).values()]
        table = [
            _Region(one.address, one.content.size, one.content.ctypes.data, one.types.ctypes.data) for one in regions
        ]
        launch = _Launch(
            ctypes.cast(self._library[f"entry.{self._kernels[kernel][0]}"], c_void_p),
            (c_void_p * len(copies))(*(copy.address for copy in copies)),
            (_Region * len(table))(*table),
            len(table),
            self._wave_size,
            static_bytes + shared_bytes,
            (*grid, 1, 1)[:3],
            (*block, 1, 1)[:3],
            **vars(variation or Variation()),
        )
        output = c_char_p()
        outcome = self._library.simulate(ctypes.byref(launch), ctypes.byref(output))
        text = output.value.decode(errors="replace")
        if error := (None, FaultError, HangError, NotRunError, RaceError)[outcome]:
            raise error(text)
        return text

    def run(self, program):
        """The memory that one of the conformance programs leaves."""
        memory = Region.holding(bytes(4 * (THREADS + 2) * MOST_ROWS))
        starts = (memory.address + 4 * row * MOST_ROWS for row in (0, THREADS, THREADS + 1))
        self.launch(program, [1], BLOCK, [start.to_bytes(8, "little") for start in starts], [memory])
        return memory.content.tobytes()
