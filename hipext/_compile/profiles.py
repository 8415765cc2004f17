"""Asking the compiler what a file would be for another NVIDIA GPU, and falling back to an older one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hipext._compile.graph import Graph
from hipext._compile.inputs import Inputs
from hipext._system.files import digest_of, load_checked, save_checked
from hipext._system.process import probe
from hipext._translate.profile import FALLBACK_ARCH, profile_macros


def compile_as(graph: Graph, inputs: Inputs, arch: int, flags: Sequence[str] = ()) -> Path | None:
    """The output, if it compiles."""
    toolchain, macros = graph.toolchain, profile_macros(arch)
    names = tuple(macro.partition("=")[0] + "=" for macro in macros)
    others = [macro for macro in inputs.extension.macros if not macro.startswith(names)]
    inputs = replace(inputs, extension=replace(inputs.extension, macros=(*others, *macros)))
    output = toolchain.workspace.write("support/trial.o", "")
    command = [*graph.commands.compile(inputs), *flags, "-c", graph.commands.source(inputs), "-o", output]
    result = probe(command, environ=toolchain.ambient.environ, cwd=toolchain.workspace.folder)
    return None if result.returncode else toolchain.workspace.folder / output


class Fallbacks:
    """An extension stays with the older GPU for as long as the file that failed is the same."""

    def __init__(self, folder: Path) -> None:
        self._index = folder / "fallbacks.json"
        self._failed: dict[str, str] = load_checked(self._index) or {}

    @staticmethod
    def _key(inputs: Inputs) -> str:
        return digest_of(inputs.source, inputs.digest, repr(inputs.unit))

    def among(self, inputs: Sequence[Inputs]) -> dict[str, str]:
        """For each such extension, that file."""
        earlier = [one for one in inputs if one.extension.name in self._failed]
        return {
            one.extension.name: one.unit.source for one in earlier if self._key(one) == self._failed[one.extension.name]
        }

    def try_for(self, graph: Graph, failed: Inputs, inputs: Sequence[Inputs]) -> bool:
        """`inputs` are as they were read, and `failed` is one of them as it was compiled."""
        if not compile_as(graph, failed, FALLBACK_ARCH):
            return False
        name = failed.extension.name
        self._failed[name] = next(
            self._key(one) for one in inputs if (one.extension.name, one.unit) == (name, failed.unit)
        )
        save_checked(self._index, self._failed)
        return True
