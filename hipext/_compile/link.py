"""An extension's link command."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from hipext._compile.toolchain import Toolchain
from hipext._host.facts import Host
from hipext._plan.ambient import Ambient
from hipext._plan.flag_paths import named_files, operands, rooted
from hipext._plan.model import ExtensionPlan

_ABSOLUTE_RPATH = re.compile(r"-Wl,(-rpath|-R)[,=]/[^,]*")
_GPU_RUNTIMES = ("cudart", "amdhip64")

# Weak, so that a module which defines its own initialiser keeps it.
MODULE_INIT = """\
#include <Python.h>

// It has no state, so importing it need not turn a free-threaded Python's lock back on.
static PyModuleDef_Slot options[] = {{
#ifdef Py_GIL_DISABLED
    {{Py_mod_gil, Py_MOD_GIL_NOT_USED}},
#endif
    {{0, nullptr}}}};
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}", nullptr, 0, nullptr, options}};

extern "C" __attribute__((weak, visibility("default"))) PyObject* PyInit_{name}() {{
  return PyModuleDef_Init(&definition);
}}
"""


def library_dirs(extension: ExtensionPlan, host: Host) -> list[Path]:
    """torch's runtime comes before the toolkit's: a second copy in one process corrupts device state."""
    own = [Path(host.tree.path_of(name)) for name in extension.library_dirs]
    toolkit = host.toolkit.library_dirs if host.toolkit else ()
    stubs = [folder / "stubs" for folder in toolkit if (folder / "stubs").is_dir()]
    return list(dict.fromkeys([*own, *host.recipe.library_dirs, *host.wheel_folders("lib"), *toolkit, *stubs]))


def searched_folders(extension: ExtensionPlan, host: Host) -> list[Path]:
    """All in which the linker looks for a library, but for the system's."""
    ambient = Ambient(host.environ, os.getcwd())
    flags = [*rooted(extension.link_flags, str(host.tree.root)), *ambient.link_flags]
    others = [*operands(flags, ["-L"]), *map(os.path.dirname, named_files(flags)), *ambient.search_path("LIBRARY_PATH")]
    return [*library_dirs(extension, host), *map(Path, others)]


def _library(name: str, folders: Sequence[Path]) -> str | None:
    for folder in folders:
        if (folder / f"lib{name}.so").exists():
            return f"-l{name}"
        # Wheels cannot hold links, so they have `libcudart.so.13` and no `libcudart.so`.
        if versioned := sorted(folder.glob(f"lib{name}.so.*")):
            return f"-l:{versioned[0].name}"
    return None


def link_arguments(extension: ExtensionPlan, toolchain: Toolchain, *, program: bool) -> list[str]:
    """What follows the objects."""
    host = toolchain.host
    folders = library_dirs(extension, host)
    own = [*rooted(extension.link_flags, str(host.tree.root)), *(f"-l{name}" for name in extension.libraries)]
    limited = program or extension.abi3 or extension.stable_abi
    theirs = [
        _library(name, folders) or f"-l{name}"
        for name in [*toolchain.extra_libraries(extension), *host.recipe.libraries]
        if not (limited and name == "torch_python")
        and (extension.device_units or name not in _GPU_RUNTIMES or _library(name, folders))
    ]
    threads = ["-pthread"]
    if any(unit.options.openmp for unit in extension.units):
        threads.append("-lgomp")
    return [
        *(f"-L{folder}" for folder in folders),
        *(flag for flag in toolchain.ambient.link_flags if not _ABSOLUTE_RPATH.fullmatch(flag)),
        *((flag.startswith("-l") and _library(flag[2:], folders)) or flag for flag in own),
        # A module needs only what it calls, which keeps a stable-ABI wheel free of torch's other libraries.
        *([*theirs, *(f"-Wl,-rpath,{folder}" for folder in folders)] if program else ["-Wl,--as-needed", *theirs]),
        *threads,
        *toolchain.runtime_archives(),
    ]
