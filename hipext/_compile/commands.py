"""A unit's compile command: torch's recipe, the toolchain's flags and the project's options."""

import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from hipext._compile.inputs import Inputs
from hipext._compile.layout import Layout
from hipext._compile.toolchain import INCLUDE, Toolchain
from hipext._errors import HipextError
from hipext._host.compilers import Compiler, find_compiler, python_headers, words_of
from hipext._plan.options import read_options

_NO_HALF = re.compile(r"-D__(CUDA|HIP)_NO_(HALF|BFLOAT)")
# Naming these with -isystem would put them before the C++ library's wrappers, which then fail.
_ALWAYS_SEARCHED = (Path("/usr/include"), Path("/usr/local/include"))


class Commands:
    def __init__(self, toolchain: Toolchain, layout: Layout) -> None:
        self._toolchain, self._layout = toolchain, layout
        self._host, self._workspace = toolchain.host, toolchain.workspace

    @cached_property
    def cc(self) -> Compiler:
        return find_compiler("CC", self._host.environ)

    @cached_property
    def _system_includes(self) -> list[str]:
        host = self._host
        toolkit = host.toolkit.include_dirs if host.toolkit else ()
        return self._foreign(
            [INCLUDE, *host.recipe.include_dirs, *toolkit, *host.wheel_folders("include"), python_headers()]
        )

    def _foreign(self, folders: Iterable[Path]) -> list[str]:
        names = dict.fromkeys(self._workspace.short(folder) for folder in folders if folder not in _ALWAYS_SEARCHED)
        return [word for name in names for word in ("-isystem", name)]

    def _name(self, path: str, inputs: Inputs, *, staged: bool | None = None) -> str:
        if staged is None:
            staged = self._toolchain.hipifies and inputs.unit.options.hipify
        name = self._layout.name_of(path, staged=staged)
        if inputs.unit.language != "device" or self._toolchain.can_spell(name):
            return name
        if os.path.isdir(path):
            return self._workspace.own_link(path)
        if not self._toolchain.can_spell(os.path.basename(path)):
            raise HipextError(
                f"nvcc cannot read a file named {os.path.basename(path)}. Rename it: no , $ ` \\ or quotes."
            )
        return f"{self._workspace.own_link(os.path.dirname(path))}/{os.path.basename(path)}"

    def source(self, inputs: Inputs) -> str:
        return self._name(inputs.source, inputs)

    def _includes(self, inputs: Inputs) -> list[str]:
        flags = [f"-I{self._name(folder, inputs)}" for folder in inputs.include_dirs]
        # The copy holds only the vendored headers that the project reaches; torch's may reach others.
        vendored = [
            self._name(d, inputs, staged=staged) for staged in (None, False) for d in inputs.system_include_dirs
        ]
        flags += [word for name in dict.fromkeys(vendored) for word in ("-isystem", name)]
        flags += self._foreign([INCLUDE / "lean"] * inputs.unit.options.lean_headers)
        flags += self._system_includes + self._foreign(map(Path, inputs.foreign_dirs))
        for name in inputs.forced_includes:
            flags += ["-include", self._name(name, inputs) if os.path.isabs(name) else name]
        return flags

    @staticmethod
    def _defines(inputs: Inputs) -> tuple[str, ...]:
        """A file gets the macros that differ between extensions only if it names them, so it can be shared."""
        extension, options = inputs.extension, inputs.unit.options
        named = re.findall(r"HIPEXT_BUILT_\w*|TORCH_EXTENSION_NAME", " ".join(options.defines + options.flags))
        prefixes = (*inputs.macros, *named)
        own = [f"TORCH_EXTENSION_NAME={extension.name.rpartition('.')[2]}"]
        own += [unit.macro for unit in extension.units if unit.macro] if prefixes else []
        return (
            *extension.macros,
            *dict.fromkeys(macro for macro in own if macro.startswith(prefixes)),
            *options.defines,
        )

    def compile(self, inputs: Inputs) -> list[str]:
        """Without the source and the outputs."""
        unit, toolchain = inputs.unit, self._toolchain
        options = read_options(unit.options.flags)
        own = [token for o in options if not (toolchain.debug and o.name == "optimize") for token in o.tokens]
        recipe = self._host.recipe.device_flags if unit.language == "device" else self._host.recipe.host_flags
        if unit.language == "c" or any(option.name == "std" for option in options):
            recipe = tuple(flag for flag in recipe if not flag.startswith("-std="))
        if unit.options.half_operators:
            recipe = tuple(flag for flag in recipe if not _NO_HALF.match(flag))
        prefix_maps = self._layout.prefix_maps(absolute=toolchain.debug)
        if unit.language == "device":
            command = toolchain.device_command(unit) + toolchain.for_host_pass(prefix_maps)
            defines = toolchain.device_defines(self._defines(inputs))
        else:
            command = self._host_command(inputs) + prefix_maps
            defines = [f"-D{define}" for define in self._defines(inputs)]
        return [*command, *recipe, *defines, *self._includes(inputs), *own]

    def _host_command(self, inputs: Inputs) -> list[str]:
        toolchain, is_c = self._toolchain, inputs.unit.language == "c"
        compiler = list(self.cc.command) if is_c else toolchain.cxx_command(inputs)
        # ROCm's clang would bring a second OpenMP runtime into a process that has torch's.
        openmp = inputs.unit.options.openmp and (is_c or compiler == list(toolchain.cxx.command))
        variable = words_of("CFLAGS" if is_c else "CXXFLAGS", self._host.environ)
        defaults = [*variable, "-O0", "-g"] if toolchain.debug else ["-O3", "-DNDEBUG", *variable]
        return [*compiler, "-fPIC", "-fwrapv", *defaults, *["-fopenmp"] * openmp]
