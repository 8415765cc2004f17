"""A unit's compile command: torch's recipe, the toolchain's flags and the project's options."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path

from hipext._compile.inputs import Inputs
from hipext._compile.layout import Layout
from hipext._compile.toolchain import INCLUDE, Toolchain
from hipext._errors import HipextError
from hipext._machine.compilers import python_headers
from hipext._plan.flag_paths import rooted
from hipext._plan.options import read_options
from hipext._sources.scanner import BUILD_MACRO
from hipext._sources.tree import is_inside

_NO_HALF = re.compile(r"-D__(CUDA|HIP)_NO_(HALF|BFLOAT)")
# Naming these with -isystem would put them before the C++ library's wrappers, which then fail.
_ALWAYS_SEARCHED = (Path("/usr/include"), Path("/usr/local/include"))


class Commands:
    def __init__(self, toolchain: Toolchain, layout: Layout, inputs: Iterable[Inputs]) -> None:
        self._toolchain, self.layout = toolchain, layout
        self._host, self._workspace = toolchain.host, toolchain.workspace
        self._uses = Counter(one.source for one in inputs)
        self._short = cache(self._workspace.short)
        self._ambient_flags = cache(toolchain.ambient.flags)

    @cached_property
    def _system_includes(self) -> list[str]:
        host = self._host
        toolkit = host.toolkit.include_dirs if host.toolkit else ()
        return self._foreign(
            [INCLUDE, *host.recipe.include_dirs, *toolkit, *host.wheel_folders("include"), python_headers()]
        )

    def _foreign(self, folders: Iterable[Path]) -> list[str]:
        names = dict.fromkeys(self._short(folder) for folder in folders if folder not in _ALWAYS_SEARCHED)
        return [word for name in names for word in ("-isystem", name)]

    def _name(self, path: str, inputs: Inputs, *, staged: bool | None = None) -> str:
        if staged is None:
            staged = self._toolchain.hipifies and inputs.unit.options.hipify
        name = self.layout.name_of(path, staged=staged)
        if inputs.unit.language != "device" or self._toolchain.can_spell(name):
            return name
        if os.path.isdir(path):
            return self._workspace.plain_link(name)
        folder, file = os.path.split(name)
        if not self._toolchain.can_spell(file):
            raise HipextError(f"nvcc cannot read a file named {file}. Rename it: no , $ ` \\ or quotes.")
        return f"{self._workspace.plain_link(folder)}/{file}"

    def source(self, inputs: Inputs) -> str:
        [name] = self._toolchain.with_real_lines([self._name(inputs.source, inputs)], inputs.unit)
        return name

    def _includes(self, inputs: Inputs) -> list[str]:
        headers = inputs.headers
        flags = [f"-I{self._name(folder, inputs)}" for folder in headers.include_dirs]
        # The copy holds only the vendored headers that the project reaches; torch's may reach others.
        vendored = [
            self._name(folder, inputs, staged=staged)
            for staged in (None, False)
            for folder in headers.system_include_dirs
        ]
        flags += [word for name in dict.fromkeys(vendored) for word in ("-isystem", name)]
        flags += self._system_includes + self._foreign(map(Path, headers.foreign_dirs))
        for name in headers.forced_includes:
            is_foreign = is_inside(name, inputs.closure.graph.search.ambient) and not is_inside(name, self.layout.roots)
            flags += ["-include", self._name(name, inputs) if os.path.isabs(name) and not is_foreign else name]
        return flags

    def _defines(self, inputs: Inputs) -> tuple[str, ...]:
        """Macros that differ between extensions go to a file that they share only if it names them.

        It can then be compiled once. Those that tell what was built can be thousands, so they always go by that rule.
        """
        extension, options = inputs.extension, inputs.unit.options
        flags = [*options.defines, *options.flags, *self._toolchain.ambient.all_flags(inputs.unit.language)]
        named = (*inputs.closure.macros, *BUILD_MACRO.findall(" ".join(flags)))
        own = []
        if "TORCH_EXTENSION_NAME" in named or self._uses[inputs.source] == 1:
            own.append(f"TORCH_EXTENSION_NAME={extension.name.rpartition('.')[2]}")
        if prefixes := tuple(name for name in named if name.startswith("HIPEXT_BUILT_")):
            own += [macro for unit in extension.units for macro in unit.macros if macro.startswith(prefixes)]
        return (*extension.macros, *dict.fromkeys(own), *options.defines)

    def compile(self, inputs: Inputs) -> list[str]:
        """Without the source and the outputs."""
        unit, toolchain = inputs.unit, self._toolchain
        options = read_options(unit.options.flags)
        own = [token for o in options if not (toolchain.debug and o.name == "optimize") for token in o.tokens]
        own = rooted(own, str(self._host.tree.root))
        recipe = self._host.recipe.device_flags if unit.language == "device" else self._host.recipe.host_flags
        if unit.language == "c" or any(option.name == "std" for option in options):
            recipe = tuple(flag for flag in recipe if not flag.startswith("-std="))
        if unit.options.half_operators:
            recipe = tuple(flag for flag in recipe if not _NO_HALF.match(flag))
        prefix_maps = self.layout.prefix_maps(debug=toolchain.debug, with_lines=toolchain.wants_lines(unit))
        if unit.language == "device":
            command = toolchain.device_command(unit) + toolchain.for_host_pass(prefix_maps)
            defines = toolchain.device_defines(self._defines(inputs))
            own = toolchain.device_flags([*self._ambient_flags("device"), *own])
        else:
            command = self._host_command(inputs) + prefix_maps
            defines = [f"-D{define}" for define in self._defines(inputs)]
            # The project's own `-fopenmp` is for CXX too. Without <omp.h>, its code is right on one thread.
            if unit.language == "c++" and command[0] != toolchain.cxx.command[0]:
                own += ["-fno-openmp"] * ("omp.h" not in inputs.closure.external)
        return [*command, *recipe, *defines, *toolchain.with_real_lines(self._includes(inputs), unit), *own]

    def _host_command(self, inputs: Inputs) -> list[str]:
        toolchain, is_c = self._toolchain, inputs.unit.language == "c"
        compiler = list(toolchain.cc.command) if is_c else toolchain.cxx_command(inputs)
        variables = self._ambient_flags(inputs.unit.language)
        defaults = [*variables, "-O0", "-g"] if toolchain.debug else ["-O3", "-DNDEBUG", *variables]
        # ROCm's clang would bring a second OpenMP runtime into a process that has torch's.
        if inputs.unit.options.openmp and (is_c or compiler == list(toolchain.cxx.command)):
            defaults.append("-fopenmp")
        return [*compiler, "-fPIC", "-fwrapv", *defaults, *toolchain.host_flags(inputs)]
