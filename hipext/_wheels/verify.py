"""Every build checks its own result."""

from collections.abc import Iterable
from pathlib import Path

from hipext import _console as console
from hipext._archs.target import Target, join
from hipext._compile.build import Built
from hipext._errors import HipextError
from hipext._plan.model import ExtensionPlan
from hipext._wheels.binary import read_binary


def missing_targets(claimed: Iterable[Target], found: Iterable[Target]) -> list[Target]:
    names = {name for target in found for name in (str(target), str(target).removesuffix("+PTX"))}
    return [target for target in claimed if str(target) not in names]


def _verify(extension: ExtensionPlan, path: Path, backend: str, *, is_program: bool) -> None:
    binary = read_binary(path)
    found = binary.targets.get(backend, ())
    # nvcc's device link keeps no PTX, and clang embeds nothing for files that define no kernel.
    linked = any(unit.options.rdc for unit in extension.device_units)
    missing = missing_targets(extension.targets, found) if extension.device_units else []
    missing = [t for t in missing if not (linked and t.compiler_name in {f.compiler_name for f in found})]
    if missing and (found or backend == "cuda"):
        raise HipextError(
            f"{extension.name} was to be built for {join(extension.targets)}, and holds code for {join(found)}. "
            "A flag, a wrapper around the compiler or its cache has changed the targets."
        )
    if missing:
        console.notice(f"{extension.name} holds no kernel. If it should, look for a guard that is false on ROCm.")
    name = extension.name.rpartition(".")[2]
    if binary.initialisers.get(name) and (others := sorted(set(binary.initialisers) - {name})):
        raise HipextError(
            f"{extension.name} defines a module named {others[0]}, so importing it would give an empty one. "
            f"Write PYBIND11_MODULE(TORCH_EXTENSION_NAME, m), or name the extension {others[0]}."
        )
    if not is_program and (absolute := [folder for folder in binary.rpath if folder.startswith("/")]):
        console.notice(
            f"{extension.name} has an RPATH into this machine ({join(absolute)}), from its link-flags or the "
            "compiler's own defaults. Remove it before you publish the wheel."
        )


def verify(built: Built, *, is_program: bool = False) -> None:
    for extension in built.plan.extensions:
        if extension.name in built.new:
            _verify(extension, built.binaries[extension.name], built.plan.backend, is_program=is_program)
