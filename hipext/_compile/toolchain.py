"""The one interface behind which nvcc and ROCm's clang differ. This base is the CPU's toolchain."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from hipext._compile.inputs import Inputs
from hipext._compile.jobs import Jobs
from hipext._compile.workspace import Workspace
from hipext._config.model import Strings
from hipext._machine.compilers import Compiler, find_compiler
from hipext._machine.facts import Host
from hipext._plan.ambient import Ambient
from hipext._plan.model import ExtensionPlan, Unit

INCLUDE = Path(__file__).parent.parent / "include"
_LINE_FLAG = re.compile(r"-g(gdb)?[1-3]?|-gdwarf.*|-gline-.*|-G|-lineinfo|--(generate-line-info|debug|device-debug)")


@dataclass
class Toolchain:
    host: Host
    workspace: Workspace
    cxx: Compiler
    debug: bool
    launcher: Strings
    ambient: Ambient

    hipifies = False

    @cached_property
    def cc(self) -> Compiler:
        return find_compiler("CC", self.host.environ)

    def device_command(self, unit: Unit) -> list[str]:
        """The compiler, with its targets and hipext's defaults."""
        raise NotImplementedError

    def for_host_pass(self, flags: Sequence[str]) -> list[str]:
        """Flags of the host compiler's, as the device compiler takes them."""
        return list(flags)

    def device_defines(self, defines: Strings) -> list[str]:
        return [f"-D{define}" for define in defines]

    def device_flags(self, flags: Sequence[str]) -> list[str]:
        """The project's own, so that the compiler gets their text as it is."""
        return list(flags)

    def can_spell(self, name: str) -> bool:
        """Whether the device compiler can be given this path."""
        return True

    def spelled_out(self, words: Sequence[str], unit: Unit | None) -> list[str]:
        """A command that still runs when the build folder's links are gone."""
        is_for_device = unit is not None and unit.language == "device"
        pairs = ((word, self.workspace.spelled_out(word)) for word in words)
        return [real if not is_for_device or self.can_spell(real) else word for word, real in pairs]

    def wants_lines(self, unit: Unit) -> bool:
        """Whether the object will say which line each instruction is from."""
        return self.debug or any(
            map(_LINE_FLAG.fullmatch, [*unit.options.flags, *self.ambient.all_flags(unit.language)])
        )

    def with_real_lines(self, words: Sequence[str], unit: Unit) -> list[str]:
        """For a compiler that has no prefix map for its line tables."""
        return list(words)

    def seed_flags(self, seed: str) -> list[str]:
        """Make a device compile repeatable. No two files may get one seed."""
        return []

    def wrapped(self, compiler: str, inputs: Inputs) -> str:
        """The program that a compile's step runs."""
        return compiler

    def preprocess_only(self) -> list[str]:
        """The quickest way to have the device compiler open a file's headers."""
        return ["-E"]

    def cxx_command(self, inputs: Inputs) -> list[str]:
        return list(self.cxx.command)

    def family_of(self, inputs: Inputs) -> Literal["gcc", "clang", "hip", "nvcc"] | None:
        """Of the compiler of a C++ or device file, if hipext knows its ways."""
        if inputs.unit.language == "device":
            return "hip" if self.hipifies else "nvcc"
        if inputs.unit.language == "c":
            return None
        if "clang" in self.cxx.identity or tuple(self.cxx_command(inputs)) != self.cxx.command:
            return "clang"
        return "gcc" if re.match(r"\S*([cg]\+\+|gcc)\S* \(", self.cxx.identity) else None

    def host_flags(self, inputs: Inputs) -> list[str]:
        return []

    def device_link_command(self, extension: ExtensionPlan, libraries: Sequence[str]) -> list[str] | None:
        """For relocatable device code: makes one more object. `libraries` are the flags of the host's link."""
        return None

    def link_command(self, extension: ExtensionPlan) -> list[str]:
        return list(self.cxx.command)

    def extra_libraries(self, extension: ExtensionPlan) -> list[str]:
        return []

    def runtime_archives(self) -> list[str]:
        """Static libraries that the device compiler's host code needs. They come last in a link."""
        return []

    def thread_variables(self, jobs: Jobs, pending: Sequence[Inputs]) -> Mapping[str, str]:
        """Lets one compile use several cores. Not a flag, so that a change of it rebuilds nothing."""
        return {}

    @property
    def has_server(self) -> bool:
        """Whether compiles go to another process, as sccache's do."""
        return bool(self.launcher) and Path(self.launcher[0]).name != "ccache"

    def program(self) -> str:
        assert self.host.toolkit
        compiler = self.host.toolkit.compiler
        if self.has_server:
            return str(compiler)  # It keeps the first path that it saw, and links do not last.
        return f"{self.workspace.short(compiler.parent.parent)}/{compiler.parent.name}/{compiler.name}"


def uses_rdc(extension: ExtensionPlan) -> bool:
    return any(unit.options.rdc for unit in extension.device_units)
