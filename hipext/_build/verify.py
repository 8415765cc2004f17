"""Every build checks its own result."""

from collections.abc import Iterator
from pathlib import Path

from hipext import _console as console
from hipext._archs.target import join
from hipext._binary.linkage import unresolved
from hipext._binary.summary import Binary, missing_targets, read_binary
from hipext._compile.link import searched_folders
from hipext._compile.result import Compiled
from hipext._errors import HipextError
from hipext._plan.build_request import BuildRequest
from hipext._plan.model import ExtensionPlan


def _check_targets(extension: ExtensionPlan, binary: Binary, backend: str) -> Iterator[str]:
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
        yield f"{extension.name} holds no kernel. If it should, look for a guard that is false on ROCm."


def _check_module(extension: ExtensionPlan, binary: Binary) -> Iterator[str]:
    name = extension.name.rpartition(".")[2]
    if binary.initialisers.get(name) and (others := sorted(set(binary.initialisers) - {name})):
        raise HipextError(
            f"{extension.name} defines a module named {others[0]}, so importing it would give an empty one. "
            f"Write PYBIND11_MODULE(TORCH_EXTENSION_NAME, m), or name the extension {others[0]}."
        )
    if absolute := [folder for folder in binary.rpath if folder.startswith("/")]:
        yield (
            f"{extension.name} has an RPATH into this machine ({join(absolute)}), from its link-flags or the "
            "compiler's own defaults. Remove it before you publish the wheel."
        )


def _check_linkage(extension: ExtensionPlan, path: Path, binary: Binary, request: BuildRequest) -> Iterator[str]:
    origins = [(request.destination / request.files[extension.name]).parent]
    if request.package and (beside := request.package.source_folders.get(extension.name)):
        origins.append(beside)
    found = list(unresolved(path, binary, request.host, origins, searched_folders(extension, request.host)))
    if certain := [f"\n  It {one.text}." for one in found if one.is_certain]:
        raise HipextError(
            f"{extension.name} was linked, and importing it would fail.{''.join(certain)}\n"
            "If another module does supply that, set allow-undefined-symbols (HIPEXT_ALLOW_UNDEFINED_SYMBOLS=1)."
        )
    yield from (f"{extension.name} {one.text}." for one in found if not one.is_driver)


def verify(request: BuildRequest, compiled: Compiled) -> None:
    """A binary that has passed with no notice gets a mark, which its next link removes."""
    for extension in compiled.plan.extensions:
        path = compiled.binaries[extension.name]
        if (mark := Path(f"{path}.checked")).exists():
            continue
        binary = read_binary(path)
        notices = list(_check_targets(extension, binary, compiled.plan.backend))
        if request.product != "program":
            notices += _check_module(extension, binary)
        is_waived = extension.allow_undefined_symbols or request.settings.allow_undefined_symbols
        if request.product != "program" and not is_waived:
            notices += _check_linkage(extension, path, binary, request)
        for notice in notices:
            console.notice(notice)
        # What lies beside the binary can change without a link.
        if not notices and not is_waived and not binary.rpath:
            mark.touch()
