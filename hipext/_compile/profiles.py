"""Asking the compiler what a file would be for another profile, and falling back to an older one."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hipext._compile.graph import Graph
from hipext._compile.inputs import Inputs
from hipext._system.files import digest_of, load_checked, read_bytes, save_checked
from hipext._system.process import probe
from hipext._translate.profile import FALLBACKS, PROFILE, Profile


def compile_as(graph: Graph, inputs: Inputs, profile: Profile, flags: Sequence[str] = ()) -> Path | None:
    """The output, if it compiles."""
    toolchain, macros = graph.toolchain, profile.macros
    names = tuple(macro.partition("=")[0] + "=" for macro in macros)
    others = [macro for macro in inputs.extension.macros if not macro.startswith(names)]
    inputs = replace(inputs, extension=replace(inputs.extension, macros=(*others, *macros)))
    output = toolchain.workspace.write("support/trial.o", "")
    command = [*graph.commands.compile(inputs), *flags, "-c", graph.commands.source(inputs), "-o", output]
    result = probe(command, environ=toolchain.ambient.environ, cwd=toolchain.workspace.folder)
    return None if result.returncode else toolchain.workspace.folder / output


class Fallback(NamedTuple):
    profile: Profile
    cause: str
    """The compiler's first error with the usual one."""


def _worth_trying(failed: Inputs) -> list[Profile]:
    texts = [read_bytes(path) for path in failed.closure.files]
    asks_gpu = failed.unit.language == "device" and any(b"__CUDA_ARCH" in text for text in texts)
    asks_toolkit = any(re.search(rb"CUDA(RT)?_VERSION|__CUDACC_VER", text) for text in texts)
    return [
        profile
        for profile in FALLBACKS
        if (asks_gpu or profile.arch == PROFILE.arch) and (asks_toolkit or profile.version == PROFILE.version)
    ]


class Fallbacks:
    """An extension stays with an older profile for as long as the file that failed is the same."""

    def __init__(self, folder: Path) -> None:
        self._index = folder / "fallbacks.json"
        self._failed: dict[str, tuple[str, Profile, str]] = load_checked(self._index) or {}

    @staticmethod
    def _key(inputs: Inputs) -> str:
        return digest_of(inputs.source, inputs.digest, repr(inputs.unit))

    def among(self, inputs: Sequence[Inputs]) -> dict[str, Fallback]:
        """By extension."""
        keys = {(one.extension.name, self._key(one)) for one in inputs if one.extension.name in self._failed}
        return {
            name: Fallback(Profile(*profile), cause)
            for name, (key, profile, cause) in self._failed.items()
            if (name, key) in keys
        }

    def try_for(self, graph: Graph, failed: Inputs, cause: str, inputs: Sequence[Inputs]) -> bool:
        """`inputs` are as they were read, and `failed` is one of them as it was compiled."""
        if not (profile := next((p for p in _worth_trying(failed) if compile_as(graph, failed, p)), None)):
            return False
        name = failed.extension.name
        key = next(self._key(one) for one in inputs if (one.extension.name, one.unit) == (name, failed.unit))
        self._failed[name] = key, profile, cause
        save_checked(self._index, self._failed)
        return True
