"""One ninja graph for all the extensions."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hipext._compile import link
from hipext._compile.commands import Commands
from hipext._compile.inputs import Inputs
from hipext._compile.ninja_file import Step, ninja_file
from hipext._compile.toolchain import Toolchain
from hipext._host.compilers import python_headers
from hipext._host.files import digest_of
from hipext._plan.model import ExtensionPlan

Product = Literal["module", "library", "program"]


@dataclass
class Graph:
    toolchain: Toolchain
    commands: Commands
    identity: str
    """A digest of torch, the compilers and all else that a command's text does not show."""

    def __post_init__(self) -> None:
        self.steps: dict[str, Step] = {}
        self.products: dict[str, str] = {}

    def _compile(self, arguments: list[str], source: str, title: str, inputs: Inputs | None) -> str:
        key = digest_of(arguments, source)[:12]
        output = f"objects/{re.sub(r'[^A-Za-z0-9]', '_', Path(source).stem)[:60]}-{key}.o"
        # The digest covers headers that a compiler's own list omits. ninja rebuilds when a command changes,
        # and each compiler cache puts one of these variables into its key.
        cc = self.commands.cc.identity if inputs and inputs.unit.language == "c" else ""
        digest = digest_of(self.identity, cc, inputs and inputs.digest)[:32]
        seeded = self.toolchain.seed_flags(key) if inputs and inputs.unit.language == "device" else []
        words = [
            *self.toolchain.launcher,
            *arguments,
            *seeded,
            "-MMD",
            "-MF",
            f"{output}.d",
            "-c",
            source,
            "-o",
            output,
        ]
        command = f"CCACHE_COMPILERCHECK=string:{digest} SCCACHE_C_CUSTOM_CACHE_BUSTER={digest} {shlex.join(words)}"
        self.steps.setdefault(output, Step(output, title, command, [source], inputs=inputs, arguments=arguments))
        return output

    def _module_init(self, extension: ExtensionPlan) -> str:
        workspace, name = self.toolchain.workspace, extension.name.rpartition(".")[2]
        source = workspace.write(f"support/init_{name}.cpp", link.MODULE_INIT.format(name=name))
        limited = [f"-D{macro}" for macro in extension.macros if macro.startswith("Py_LIMITED_API")]
        arguments = [*self.toolchain.cxx.command, "-fPIC", *limited, "-isystem", workspace.short(python_headers())]
        return self._compile(arguments, source, f"the initialiser of {name}", None)

    def _link(self, output: str, title: str, arguments: list[str], objects: list[str], reads: list[str]) -> None:
        command = shlex.join([*arguments, "-o", output])
        plain = [word for word in arguments if word != f"@{output}.objects"]
        self.steps[output] = Step(output, title, command, reads, objects, arguments=plain)

    def add(self, extensions: Sequence[ExtensionPlan], inputs: Sequence[Inputs], product: Product) -> None:
        # Among equals, ninja starts with the step that it read first.
        compiled = {
            id(one): self._compile(self.commands.compile(one), self.commands.source(one), one.unit.source, one)
            for one in sorted(inputs, key=lambda one: -one.cost)
        }
        toolchain, host = self.toolchain, self.toolchain.host
        for extension in extensions:
            own = [one for one in inputs if one.extension is extension]
            objects = [compiled[id(one)] for one in own]
            if device_link := toolchain.device_link_command(extension, link.library_dirs(extension, host)):
                output = f"objects/{extension.name}-device.o"
                device = [compiled[id(one)] for one in own if one.unit.language == "device"]
                self._link(output, f"device link of {extension.name}", [*device_link, f"{output}.objects"], device, [])
                objects.append(output)
            if product == "module":
                objects.append(self._module_init(extension))
            output = self.products[extension.name] = f"lib/{extension.name}.so"
            command = [*toolchain.link_command(extension), *["-shared"] * (product != "program"), f"@{output}.objects"]
            command += link.link_arguments(extension, toolchain, program=product == "program")
            reads = [*link.linked_files(extension, host).values(), *link.static_libraries(extension, host)]
            self._link(output, f"link of {extension.name}", command, objects, reads)

    def write(self) -> None:
        workspace = self.toolchain.workspace
        workspace.write("build.ninja", ninja_file(self.steps.values()))
        for path in workspace.folder.glob("objects/*.o"):
            if f"objects/{path.name}" not in self.steps:
                os.unlink(path)
