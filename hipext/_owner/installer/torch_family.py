"""torch and what came with it, which are never replaced or overwritten."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipext._machine.torch_install import read_torch
from hipext._owner.installer.packages import Package

_TRITONS = ("triton-rocm", "pytorch-triton-rocm", "pytorch-triton", "triton")
_RUNTIMES = re.compile(r"nvidia-|cuda-toolkit$|rocm|amd-")


def torch_family(installed: Mapping[str, Package]) -> dict[str, str]:
    """The version of each. One triton answers to all of triton's names, so some names are of no installed package."""
    family: dict[str, str] = {}
    if "torch" in installed:
        family["torch"] = installed["torch"].version
    elif (spec := find_spec("torch")) and spec.origin:
        family["torch"] = read_torch(Path(spec.origin).parent).version
    waiting, seen = [Requirement("torch")], set()
    while waiting:
        one = waiting.pop()
        if (name := canonicalize_name(one.name)) in installed and (name, *sorted(one.extras)) not in seen:
            seen.add((name, *sorted(one.extras)))
            family[name] = installed[name].version
            needs = installed[name].requirements(one.extras)
            waiting += (need for need in needs if _RUNTIMES.match(canonicalize_name(need.name)))
    if triton := next((installed[name] for name in _TRITONS if name in installed), None):
        family |= {name: installed.get(name, triton).version for name in _TRITONS}
    return family


def write_stub(folder: Path, name: str, version: str, requires: list[str] | None = None) -> Path:
    """Metadata alone, which an installer takes for an installed package."""
    (info := folder / f"{name.replace('-', '_')}-{version}.dist-info").mkdir(parents=True, exist_ok=True)
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {one}" for one in requires or ()]
    (info / "METADATA").write_text("\n".join([*fields, ""]), encoding="utf-8")
    (info / "RECORD").touch()
    return info
