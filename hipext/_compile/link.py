"""An extension's link command."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from hipext._compile.toolchain import Toolchain
from hipext._host.compilers import words_of
from hipext._host.facts import Host
from hipext._plan.inputs import paths_in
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


def _library(name: str, folders: Sequence[Path]) -> str | None:
    for folder in folders:
        if (folder / f"lib{name}.so").exists():
            return f"-l{name}"
        # Wheels cannot hold links, so they have `libcudart.so.13` and no `libcudart.so`.
        if versioned := sorted(folder.glob(f"lib{name}.so.*")):
            return f"-l:{versioned[0].name}"
    return None


def linked_files(extension: ExtensionPlan, host: Host) -> dict[str, str]:
    """The objects, archives and scripts that the link flags name, each with its absolute path."""
    paths = {part: host.tree.path_of(part) for flag in extension.link_flags for part in paths_in(flag)}
    return {part: path for part, path in paths.items() if os.path.isfile(path)}


def static_libraries(extension: ExtensionPlan, host: Host) -> list[str]:
    paths = (host.tree.path_of(f"{d}/lib{name}.a") for d in extension.library_dirs for name in extension.libraries)
    return [path for path in paths if os.path.isfile(path)]


def link_arguments(extension: ExtensionPlan, toolchain: Toolchain, *, program: bool) -> list[str]:
    """What follows the objects."""
    host = toolchain.host
    folders, files = library_dirs(extension, host), linked_files(extension, host)

    def rooted(flag: str) -> str:
        if flag.startswith("-L") and flag != "-L":
            return f"-L{host.tree.path_of(flag[2:])}"
        if flag.startswith("-l") and flag != "-l":
            return _library(flag[2:], folders) or flag
        return re.sub(r"[^,=]+", lambda part: files.get(part[0], part[0]), flag)

    limited = program or extension.abi3 or extension.stable_abi
    theirs = [
        _library(name, folders) or f"-l{name}"
        for name in [*toolchain.extra_libraries(extension), *host.recipe.libraries]
        if not (limited and name == "torch_python")
        and (extension.device_units or name not in _GPU_RUNTIMES or _library(name, folders))
    ]
    openmp = any(unit.options.openmp for unit in extension.units)
    return [
        *(f"-L{folder}" for folder in folders),
        *(flag for flag in words_of("LDFLAGS", host.environ) if not _ABSOLUTE_RPATH.fullmatch(flag)),
        *map(rooted, extension.link_flags),
        *(rooted(f"-l{name}") for name in extension.libraries),
        # A module needs only what it calls, which keeps a stable-ABI wheel free of torch's other libraries.
        *([*theirs, *(f"-Wl,-rpath,{folder}" for folder in folders)] if program else ["-Wl,--as-needed", *theirs]),
        *["-pthread", *["-lgomp"] * openmp],
        *toolchain.runtime_archives(),
    ]
