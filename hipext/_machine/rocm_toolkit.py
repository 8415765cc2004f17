"""Finding the ROCm that fits torch best."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from hipext._machine.rocm_packages import SDK_CORE, toolkit_cure
from hipext._machine.rocm_prefix import HIP_VERSION_HEADER, Prefix, open_toolkit, read_prefix
from hipext._machine.toolkit import Toolkit, ToolkitError, existing, named_path, newest_first
from hipext._machine.torch_install import Torch, dotted, release_of

_VARIABLES = ("ROCM_HOME", "ROCM_PATH")
_PREFIXES = ["opt/rocm", "opt/rocm*", "opt/rocm/core", "opt/rocm/core-[0-9]*", "usr/local/rocm*", "usr/local", "usr"]
_LARGEST_MINOR_GAP = 2


def wheel_folders(torch: Torch, kind: str) -> tuple[Path, ...]:
    """The `lib` folders of the pip SDK beside torch, which hold the runtime that torch loads."""
    sites = torch.site_folders if kind == "lib" else []
    return existing(folder for site in sites for folder in sorted(site.glob("_rocm_sdk_[cl]*/lib")))


def _system_candidates(environ: Mapping[str, str], system: Path) -> Iterator[tuple[Path, str]]:
    for program in ("amdclang++", "hipcc", "hipconfig", "rocminfo"):
        if found := shutil.which(program, path=environ.get("PATH", "")):
            yield from ((root, "PATH") for root in Path(found).resolve().parents[1:4])
    conda = [Path(environ["CONDA_PREFIX"])] if environ.get("CONDA_PREFIX") else []
    usual = [root for pattern in _PREFIXES for root in newest_first(system, pattern)]
    yield from ((root, "the usual prefixes") for root in conda + usual)


def _candidates(torch: Torch, environ: Mapping[str, str], system: Path) -> Iterator[tuple[Path, str]]:
    variable = next((name for name in _VARIABLES if environ.get(name)), None)
    if variable:
        yield named_path(environ[variable]), variable
    for site in dict.fromkeys([*torch.site_folders, *map(Path, filter(None, sys.path))]):
        yield from ((folder, "the pip SDK") for folder in site.glob(SDK_CORE))
    # A variable that is set rules out every other toolkit of the system; the pip SDK belongs to this torch.
    if not variable:
        for root, origin in _system_candidates(environ, system):
            if os.path.exists(root / HIP_VERSION_HEADER):
                yield root, origin


def _gap(prefix: Prefix, torch: Torch) -> int:
    """In minor releases of HIP, whose numbers go on where ROCm's jump: ROCm 10.0 has HIP 7.15."""
    return release_of(prefix.hip)[1] - release_of(torch.hip or "")[1]


def _rank(prefix: Prefix, torch: Torch) -> tuple[int, ...]:
    """The lowest is best. Of two that are as far off, the older is safer, since torch's runtime loads the code."""
    gap = _gap(prefix, torch)
    other_release = release_of(prefix.version) != release_of(torch.toolkit_version or "")
    return prefix.origin not in _VARIABLES, abs(gap), gap > 0, not prefix.has_libraries, other_release


def _describe(version: str, hip: str) -> str:
    return f"ROCm {dotted(release_of(version))} (HIP {dotted(release_of(hip))})"


def _mismatch_notice(chosen: Prefix, others: list[Prefix], torch: Torch) -> str:
    assert torch.hip and torch.toolkit_version
    facts = (
        f"{chosen} is {_describe(chosen.version, chosen.hip)}, and torch was built with "
        f"{_describe(torch.toolkit_version, torch.hip)}."
    )
    is_minor = abs(_gap(chosen, torch)) <= _LARGEST_MINOR_GAP
    if is_minor:
        risk = "A minor difference usually works."
    else:
        risk = "They are several releases apart: torch's headers may not compile, and the result may not load."
    if chosen.origin in _VARIABLES and (exact := [other for other in others if not _gap(other, torch)]):
        cure = f"To use {exact[0]}, which matches, unset {' and '.join(_VARIABLES)}."
    elif is_minor:
        cure = "Set ROCM_HOME to choose another toolkit."
    else:
        cure = toolkit_cure(release_of(torch.toolkit_version))
    return f"{facts} {risk} {cure}"


def find_rocm(torch: Torch, environ: Mapping[str, str], system: Path = Path("/")) -> Toolkit:
    assert torch.hip and torch.toolkit_version
    rejected: dict[str, str] = {}
    passed_over: list[str] = []
    fitting: list[Prefix] = []
    for root, origin in _candidates(torch, environ, system):
        try:
            prefix = read_prefix(root, origin)
            if release_of(prefix.hip)[0] != release_of(torch.hip)[0]:
                raise ToolkitError(f"{prefix} has HIP {dotted(release_of(prefix.hip))}")
            fitting.append(prefix)
        except ToolkitError as problem:
            rejected.setdefault(os.path.realpath(root), str(problem))
            if origin in _VARIABLES:
                passed_over.append(str(problem))
    for prefix in sorted(fitting, key=lambda prefix: _rank(prefix, torch)):
        try:
            toolkit = open_toolkit(prefix, release_of(torch.hip), environ)
        except ToolkitError as problem:
            if os.path.realpath(prefix.root) not in rejected:
                rejected[os.path.realpath(prefix.root)] = str(problem)
                passed_over.append(str(problem))
            continue
        notices = [f"{prefix} is used, because {reason}." for reason in passed_over]
        if _gap(prefix, torch):
            notices.append(_mismatch_notice(prefix, fitting, torch))
        return replace(toolkit, notices=tuple(notices))
    raise ToolkitError(
        f"no ROCm fits the torch in {torch.folder}, which was built with "
        f"{_describe(torch.toolkit_version, torch.hip)}.\n"
        + "".join(f"  {reason}\n" for reason in dict.fromkeys(rejected.values()))
        + f"{toolkit_cure(release_of(torch.toolkit_version))} For a prefix of your own, set ROCM_HOME."
    )
