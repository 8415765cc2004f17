"""Why a binary that was built does not load into this process."""

import os
from pathlib import Path

from hipext._binary.linkage import unresolved
from hipext._binary.summary import Binary, read_binary
from hipext._errors import HipextError
from hipext._jit.build import this_host
from hipext._jit.store import Call
from hipext._machine.compilers import find_compiler
from hipext._plan.flag_paths import operands
from hipext._wheels.fit import lacking_versions, loaded_libstdcxx


class ModuleError(HipextError, ImportError):
    """What Python's own import raises, with the cause."""


class LibraryError(HipextError, OSError):
    """What `torch.ops.load_library` raises, with the cause."""


def _newer_libstdcxx(binary: Binary) -> list[str]:
    for name, needed, here in sorted(lacking_versions(binary), reverse=True):
        if name != "GLIBC":
            compiler = find_compiler("CXX", os.environ).identity
            return [
                f"was compiled by {compiler}, and needs {name}_{needed}. "
                f"This process has loaded {loaded_libstdcxx()}, which ends at {name}_{here}. "
                "Update that libstdc++ (conda: `conda install -c conda-forge libstdcxx-ng`), or set CXX to an older g++"
            ]
    return []


def load_error(call: Call, path: Path, failure: Exception) -> Exception:
    """The failure itself, where the binary's tables do not explain it."""
    binary = read_binary(path)
    folders = [Path(call.root, folder) for folder in operands(" ".join(call.link_flags).split(), ["-L"])]
    causes = _newer_libstdcxx(binary) or [
        one.text for one in unresolved(path, binary, this_host(call), [path.parent], folders)
    ]
    if not causes:
        return failure
    kind = ModuleError if isinstance(failure, ImportError) else LibraryError
    return kind(
        "\n  ".join([f"{call.name} was built, and does not load: {failure}", *(f"It {one}." for one in causes)])
    )
