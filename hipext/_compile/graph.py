"""One graph of steps for all the extensions."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hipext._compile import link
from hipext._compile.commands import Commands
from hipext._compile.inputs import Inputs
from hipext._compile.ninja_file import Step
from hipext._compile.toolchain import Toolchain
from hipext._machine.compilers import linker_reports, python_headers
from hipext._plan.build_request import Product
from hipext._plan.flag_paths import library_candidates, named_files
from hipext._plan.model import ExtensionPlan
from hipext._system.files import digest_of


@dataclass
class Graph:
    toolchain: Toolchain
    commands: Commands
    identity: str
    """A digest of torch, the compilers and all else that a command's text does not show."""
    can_edit: bool

    def __post_init__(self) -> None:
        self.steps: dict[str, Step] = {}
        self.products: dict[str, str] = {}

    def _compile(self, arguments: list[str], source: str, title: str, inputs: Inputs | None) -> Step:
        name = digest_of(arguments, source)[:12]
        output = f"objects/{re.sub(r'[^A-Za-z0-9]', '_', Path(source).stem)[:60]}-{name}.o"
        language = inputs and inputs.unit.language
        uses_cc = language == "c" or (language == "device" and self.toolchain.host.environ.get("CC"))
        cc = [self.toolchain.cc.identity, self.toolchain.cc.script] if uses_cc else []
        date = self.toolchain.host.environ.get("SOURCE_DATE_EPOCH", "")  # It sets `__DATE__`.
        # The digest covers the headers that a compiler's own report leaves out. Each compiler cache puts one of
        # these variables into its key.
        digest = digest_of(self.identity, cc, inputs and [inputs.digest, inputs.is_lean])[:32]
        seeded = self.toolchain.seed_flags(name) if language == "device" else []
        compiler = self.toolchain.wrapped(arguments[0], inputs) if inputs else arguments[0]
        words = [compiler, *arguments[1:], *seeded, "-MD", "-MF", f"{output}.d", "-c", source, "-o", output]
        variables = f"CCACHE_COMPILERCHECK=string:{digest} SCCACHE_C_CUSTOM_CACHE_BUSTER={digest}"
        if inputs and inputs.closure.has_computed_include:
            variables += " CCACHE_NODIRECT=1"  # That mode would not see a new file that hides the one that it knows.
        command = f"{variables} {shlex.join([*self.toolchain.launcher, *words])}"
        return Step(output, title, command, digest_of(command, date), arguments, words, variables, source, inputs)

    def _add(self, step: Step) -> str:
        return self.steps.setdefault(step.output, step).output

    def _module_init(self, extension: ExtensionPlan) -> str:
        workspace, name = self.toolchain.workspace, extension.name.rpartition(".")[2]
        source = workspace.write(f"support/init_{name}.cpp", link.MODULE_INIT.format(name=name))
        limited = [f"-D{macro}" for macro in extension.macros if macro.startswith("Py_LIMITED_API")]
        arguments = [*self.toolchain.cxx.command, "-fPIC", *limited, "-isystem", workspace.short(python_headers())]
        return self._add(self._compile(arguments, source, f"the initialiser of {name}", None))

    def _link(self, output: str, title: str, words: list[str], objects: list[str], libraries: list[str]) -> None:
        """`libraries` are the flags that name the link's other inputs."""
        listing = self.toolchain.workspace.write(f"{output}.objects", "\n".join(objects))
        command, folders = shlex.join([*words, "-o", output]), self.toolchain.ambient.search_path("LIBRARY_PATH")
        # Also the paths where a library is not, since one that appears there would be taken instead.
        watched = [*named_files(libraries), *library_candidates(libraries, folders)]
        key = digest_of(self.identity, command, objects, folders)
        arguments = [word for word in words if word != f"@{listing}"]
        self.steps[output] = Step(
            output, title, command, key, arguments, [*words, "-o", output], objects=objects, watched=watched
        )

    def _link_extension(self, extension: ExtensionPlan, compiled: Sequence[Step], product: Product) -> None:
        toolchain, objects = self.toolchain, [step.output for step in compiled]
        libraries = link.link_arguments(extension, toolchain, program=product == "program")
        if device_link := toolchain.device_link_command(extension, libraries):
            output = f"objects/{extension.name}-device.o"
            device = [step.output for step in compiled if step.inputs and step.inputs.unit.language == "device"]
            self._link(
                output, f"device link of {extension.name}", [*device_link, f"{output}.objects"], device, libraries
            )
            objects.append(output)
        if (toolchain.workspace.folder / (source := link.empty_kernels_source(extension))).exists():
            title = f"the list of {extension.name}'s empty kernels"
            objects.append(self._add(self._compile([*toolchain.cxx.command, "-fPIC"], source, title, None)))
        if product == "module":
            objects.append(self._module_init(extension))
        output = self.products[extension.name] = f"lib/{extension.name}.so"
        linker = toolchain.link_command(extension)
        words = [*linker, *([] if product == "program" else ["-shared"]), f"@{output}.objects", *libraries]
        if linker_reports(linker[0], libraries, toolchain.workspace.folder):
            words.append(f"-Wl,--dependency-file={output}.d")
        self._link(output, f"link of {extension.name}", words, objects, libraries)

    def add(self, extensions: Sequence[ExtensionPlan], inputs: Sequence[Inputs], product: Product) -> None:
        # In the plan's order, so that the links in the commands get the same names whatever the files hold.
        compiles = [
            self._compile(self.commands.compile(one), self.commands.source(one), one.unit.source, one) for one in inputs
        ]
        # Among equals, ninja starts with the step that it read first. A host file's twin may only wait for its object.
        first = {step.source: step for step in reversed(compiles)}

        def urgency(step: Step) -> tuple[bool, bool, bool, float]:
            one = step.inputs
            assert one
            # Only a file's compile can refuse its PTX, and that should not come at the end of a long build.
            return one.unit.language == "device" or first[step.source] is step, one.is_suspect, one.has_ptx, one.cost

        for step in sorted(compiles, key=urgency, reverse=True):
            self._add(step)
        for extension in extensions:
            own = [step for step in compiles if step.inputs and step.inputs.extension is extension]
            self._link_extension(extension, own, product)

    def shell_line(self, step: Step) -> str:
        """For the log: it can be pasted into a shell after the build, and so names the compiler itself."""
        unit = step.inputs.unit if step.inputs else None
        words = self.toolchain.spelled_out([step.arguments[0], *step.words[1:]], unit)
        return f"cd {shlex.quote(str(self.toolchain.workspace.folder))} && {shlex.join(words)}"

    def remove_other_objects(self) -> None:
        for path in self.toolchain.workspace.folder.glob("objects/*.o*"):
            output = re.sub(r"\.(d|objects|fits|empty|whole|host)$", "", path.name)  # These lie beside an object.
            if f"objects/{output}" not in self.steps:
                os.unlink(path)
