"""Writing `_hipext.py`, and applying its rules outside an installed wheel."""

import pprint
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hipext._archs.rocm import GENERIC_MEMBERS
from hipext._errors import HipextError
from hipext._machine.torch_install import Torch
from hipext._wheels import guard
from hipext._wheels.labels import file_name_of
from hipext._wheels.manifest import Manifest

FILE_NAME = "_hipext.py"
_MARK = b"# Written by hipext"
_FIELDS = ("backend", "label", "torch", "toolkit", "abi", "extensions", "skipped")


def _build_facts(manifest: Manifest) -> dict[str, Any]:
    return {name: value for name, value in asdict(manifest).items() if name in _FIELDS}


def _source(project: str, builds: list[dict[str, Any]], **more: object) -> bytes:
    targets = {arch.partition(":")[0] for build in builds for record in build["extensions"] for arch in record["archs"]}
    generics = {name: list(members) for name, members in GENERIC_MEMBERS.items() if name in targets}
    facts = pprint.pformat(
        {"distribution": file_name_of(project), "builds": builds, "generics": generics, **more}, width=110
    )
    template = Path(guard.__file__).read_text(encoding="utf-8")
    return re.sub(r"(?m)^(_WHEEL: .*? = ).*$", lambda line: line[1] + facts, template, count=1).encode()


def guard_source(manifest: Manifest, project: str) -> bytes:
    return _source(project, [_build_facts(manifest)], merged=False)


def refuse_anothers(path: Path) -> None:
    if path.is_file() and (content := path.read_bytes()).strip() and _MARK not in content[:200]:
        raise HipextError(f"{path} is not hipext's, and hipext writes a file of that name. Rename yours.")


def merged_guard_source(builds: Sequence[tuple[Manifest, Mapping[str, str]]], project: str, version: str) -> bytes:
    """Each build comes with its modules' names and their files in the merged wheel."""
    facts = [{**_build_facts(manifest), "modules": dict(modules)} for manifest, modules in builds]
    return _source(project, facts, merged=True, version=version)


def _versions(torch: Torch) -> dict[str, str | None]:
    return {"version": torch.version, "git_version": torch.git_version, "cuda": torch.cuda, "hip": torch.hip}


def torch_mismatch(manifest: Manifest, torch: Torch) -> str | None:
    """What the guard would say at import, had the wheel been installed beside this torch."""
    build, here = _build_facts(manifest), _versions(torch)
    for extension in manifest.extensions:
        if problem := guard._mismatch(build, extension.stable_abi, here, torch.cxx11_abi):
            return f"it was built for {guard._describe(build['torch'])}, not {guard._describe(here)}: {problem}"
    return None


def serve_the_same_torches(first: Manifest, second: Manifest) -> bool:
    """Of one label, only the builds for a nightly or a vendor's torch differ in that."""
    here = asdict(second.torch)
    return first.label == second.label and not any(guard._mismatches(_build_facts(first), here, second.abi.cxx11))


def distance(manifest: Manifest, torch: Torch) -> tuple[Any, ...]:
    """Sorts a backend's builds as the guard prefers them."""
    return guard._distance(_build_facts(manifest), _versions(torch), torch.cxx11_abi)


@dataclass(frozen=True)
class NoBuild:
    reason: str
    holdings: str = ""
    """A line for each build that the wheel has."""

    def __str__(self) -> str:
        return f"{self.reason}. It holds:{self.holdings}" if self.holdings else self.reason


def chosen_build(manifests: Sequence[Manifest], torch: Torch) -> int | NoBuild:
    """The position of the build that a merged wheel would use beside this torch, or why it would use none."""
    builds, here = list(map(_build_facts, manifests)), _versions(torch)
    if best := guard._best(builds, here, torch.cxx11_abi):
        return builds.index(best)
    return NoBuild(f"it has no build for {guard._describe(here)}", guard._holdings(builds, here, torch.cxx11_abi))
