"""An extension's link command."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hipext._compile.toolchain import Toolchain
from hipext._machine.facts import Host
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


def empty_kernels_source(extension: ExtensionPlan) -> str:
    """In the build folder. It exists once a build has found such kernels."""
    return f"support/empty_{extension.name}.cpp"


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


def _own_flags(extension: ExtensionPlan, host: Host, folders: Sequence[Path]) -> Iterator[str]:
    libraries = [f"-l{name}" for name in extension.libraries]
    for flag in [*rooted(extension.link_flags, str(host.tree.root)), *libraries]:
        found = _library(flag[2:], folders) if flag.startswith("-l") else None
        yield found or flag


def _torch_libraries(
    extension: ExtensionPlan, toolchain: Toolchain, folders: Sequence[Path], *, program: bool
) -> Iterator[str]:
    for name in [*toolchain.extra_libraries(extension), *toolchain.host.recipe.libraries]:
        if name == "torch_python" and (program or extension.abi3 or extension.stable_abi):
            continue  # It belongs to one version of Python and of torch.
        found = _library(name, folders)
        if name in _GPU_RUNTIMES and not found and not extension.device_units:
            continue  # Host code builds where there is no toolkit.
        yield found or f"-l{name}"


def link_arguments(extension: ExtensionPlan, toolchain: Toolchain, *, program: bool) -> list[str]:
    """What follows the objects."""
    folders = library_dirs(extension, toolchain.host)
    flags = [f"-L{folder}" for folder in folders]
    flags += [flag for flag in toolchain.ambient.link_flags if not _ABSOLUTE_RPATH.fullmatch(flag)]
    flags += _own_flags(extension, toolchain.host, folders)
    if not program:
        # A module needs only what it calls, which keeps a stable-ABI wheel free of torch's other libraries.
        flags.append("-Wl,--as-needed")
    flags += _torch_libraries(extension, toolchain, folders, program=program)
    if program:
        flags += [f"-Wl,-rpath,{folder}" for folder in folders]
    flags.append("-pthread")
    if any(unit.options.openmp for unit in extension.units):
        flags.append("-lgomp")
    return flags + toolchain.runtime_archives()
