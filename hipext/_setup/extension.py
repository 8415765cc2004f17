"""`hipext.CUDAExtension`: torch's arguments, read into the same model as the TOML."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import setuptools

from hipext._archs.target import Release
from hipext._config.kinds import keys_of, read_table
from hipext._config.model import BACKENDS, Extension, Project
from hipext._errors import HipextError
from hipext._plan.model import OUT
from hipext._plan.packages import PACKAGE

_SETUPTOOLS_OWN = ("sources", "include_dirs", "libraries", "library_dirs", "name")
_HIPEXT_KEYS = [item.name for item in keys_of(Extension).values() if item.name not in _SETUPTOOLS_OWN]
_LISTS = ("sources", "include_dirs", "library_dirs", "defines", "cxx_flags", "flags", "link_flags", "libraries")
_TORCH_LIBRARIES = ("c10", "torch", "torch_cpu", "torch_python", "c10_cuda", "torch_cuda", "c10_hip", "torch_hip")


class CUDAExtension(setuptools.Extension):
    """Takes what torch's `CUDAExtension` takes, and every key of `[[tool.hipext.extensions]]` with `_` for `-`.

    It only records its arguments: it needs no torch and writes nothing.
    """

    def __init__(self, name: str, sources: Iterable[str | os.PathLike[str]], *args: Any, **kwargs: Any) -> None:
        self._keys = {key: kwargs.pop(key) for key in _HIPEXT_KEYS if key in kwargs}
        device_libraries = list(kwargs.pop("dlink_libraries", None) or ())
        if kwargs.pop("dlink", False) or device_libraries:
            self._keys["rdc"] = True
        super().__init__(name, [os.fspath(source) for source in sources], *args, **kwargs)
        self.libraries = [*self.libraries, *(name for name in device_libraries if name not in self.libraries)]


class Declared(setuptools.Extension):
    """Stands for an extension of the TOML, so that setuptools builds a platform wheel and calls `build_ext`.

    It starts empty. What a project's own `build_ext` adds to it is added to the TOML's table.
    """


def declare_extensions(distribution: setuptools.Distribution, table: Project) -> None:
    names = dict.fromkeys(extension.name for extension in table.extensions)
    distribution.ext_modules = [*(distribution.ext_modules or ()), *(Declared(name, []) for name in names)]


def is_ours(extension: setuptools.Extension) -> bool:
    """Those made by torch's own `CppExtension` and `CUDAExtension` count: they too need torch's flags."""
    return isinstance(extension, CUDAExtension | Declared) or "c10" in extension.libraries


def _toml_spelling(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            str(key).replace("_", "-"): item if key == "env" else _toml_spelling(item) for key, item in value.items()
        }
    return [_toml_spelling(item) for item in value] if isinstance(value, list | tuple) else value


def _compile_arguments(extension: setuptools.Extension, where: str) -> tuple[list[str], list[str]]:
    given: Any = extension.extra_compile_args
    by_compiler = given if isinstance(given, Mapping) else {"cxx": given, "nvcc": given}
    if unknown := sorted(set(by_compiler) - {"cxx", "nvcc", "nvcc_dlink", "sycl"}):
        raise HipextError(f"{where}: extra_compile_args takes 'cxx' and 'nvcc', not {unknown[0]!r}.")
    alone = [macro[0] for macro in extension.define_macros if len(macro) < 2]  # setuptools undefines these too.
    undefines = [f"-U{name}" for name in (*alone, *extension.undef_macros)]
    cxx, nvcc = ([flag for flag in by_compiler.get(name) or () if flag] + undefines for name in ("cxx", "nvcc"))
    return cxx, nvcc


def _defines(extension: setuptools.Extension) -> list[str]:
    pairs = (macro for macro in extension.define_macros if len(macro) > 1)
    return [name if value is None else f"{name}={value}" for name, value in pairs]


def read_extension(extension: setuptools.Extension) -> Extension:
    """Read late, since a `setup.py` may change an extension after making it."""
    where = f"setup.py: {extension.name}"
    cxx, nvcc = _compile_arguments(extension, where)
    rpath = [f"-Wl,-rpath,{folder}" for folder in extension.runtime_library_dirs]
    table: dict[str, Any] = {
        "name": extension.name,
        "sources": extension.sources,
        # Compilers pass over folders that do not exist, and many a setup.py relies on that.
        "include-dirs": [
            folder
            for folder in extension.include_dirs
            if os.path.isdir(folder) or str(folder).startswith((OUT, PACKAGE))
        ],
        "library-dirs": [folder for folder in extension.library_dirs if os.path.isdir(folder)],
        "defines": _defines(extension),
        "cxx-flags": cxx,
        "flags": nvcc,
        "link-flags": [*extension.extra_objects, *rpath, *filter(None, extension.extra_link_args)],
        "libraries": [name for name in extension.libraries if name not in _TORCH_LIBRARIES],
        "require-files": [path for path in extension.depends if os.path.isfile(path)],
        **({"abi3": "3.10"} if extension.py_limited_api else {}),
    }
    if not isinstance(extension, CUDAExtension):
        is_for_gpu = {"c10_cuda", "c10_hip"}.intersection(extension.libraries)
        return read_table(Extension, table | ({} if is_for_gpu else {"backends": BACKENDS}), where)
    for key, value in _toml_spelling(extension._keys).items():
        table[key] = table[key] + value if isinstance(table.get(key), list) and isinstance(value, list) else value
    return read_table(Extension, table, where)


def extended(extension: Extension, more: Extension) -> Extension:
    """With the sources, flags and folders of another after its own."""
    lists: dict[str, Any] = {key: getattr(extension, key) + getattr(more, key) for key in (*_LISTS, "require_files")}
    return replace(extension, **lists)


def project_with(table: Project, modules: Iterable[setuptools.Extension], package: str | None) -> Project:
    """The project whose extensions are those modules. `package` is setuptools' `ext_package`."""
    ours = [module for module in modules if is_ours(module)]
    added = {module.name: read_extension(module) for module in ours if isinstance(module, Declared)}
    declared = [extended(one, added[one.name]) for one in table.extensions if one.name in added]
    written = [read_extension(module) for module in ours if not isinstance(module, Declared)]
    if package:
        written = [replace(one, name=f"{package}.{one.name}") for one in written]
    return replace(table, extensions=(*declared, *written))


def limited_api_macro(extension: setuptools.Extension) -> Release | None:
    """The Python that its own `Py_LIMITED_API` names."""
    cxx, _ = _compile_arguments(extension, f"setup.py: {extension.name}")
    text = " ".join([*_defines(extension), *cxx])
    found = re.search(r"Py_LIMITED_API=0x0?3([0-9A-Fa-f]{2})[0-9A-Fa-f]{4}", text)
    return (3, int(found[1], 16)) if found else None
