"""The report of `hipext inspect`."""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from packaging.utils import parse_wheel_filename

from hipext._errors import HipextError, naming
from hipext._host.facts import Host
from hipext._wheels.archive import open_wheel
from hipext._wheels.binary import Binary
from hipext._wheels.contents import read_contents
from hipext._wheels.fit import version_text, wheel_problems
from hipext._wheels.interface import read_interface
from hipext._wheels.name_check import name_problems
from hipext._wheels.repack import WheelName


def _describe(file: str, binary: Binary) -> dict[str, Any]:
    return {
        "file": file,
        "targets": {backend: list(map(str, targets)) for backend, targets in binary.targets.items()},
        "libraries": binary.libraries,
        "rpath": binary.rpath,
        **{
            name.lower(): version_text(binary.versions[name]) if name in binary.versions else None
            for name in ("GLIBC", "GLIBCXX")
        },
        "cxx11_abi": binary.cxx11_abi,
    }


def inspect_wheel(path: Path, host: Host | None, *, load: bool = False) -> dict[str, Any]:
    """Runs none of the wheel's code unless `load` is set."""
    try:
        parse_wheel_filename(path.name)
    except ValueError:
        raise HipextError(f"{path} is not named like a wheel.") from None
    with (
        naming(str(path)),
        open_wheel(path) as archive,
        tempfile.TemporaryDirectory(prefix="hipext-inspect-") as scratch,
    ):
        contents = read_contents(archive, WheelName.of(path.name), Path(scratch))
        report = {
            "wheel": path.name,
            "manifest": asdict(contents.manifest) if contents.manifest else None,
            "binaries": [_describe(file, binary) for file, binary in contents.binaries.items()],
            "name_problems": list(name_problems(contents)),
            "load_problems": list(wheel_problems(contents, host)),
        }
        if load:
            if not host:
                raise HipextError("--load needs a torch, and none was found. Name one with --torch.")
            archive.extractall(scratch)
            modules = {file: one for file, one in contents.binaries.items() if one.initialisers or one.torch_symbols}
            report["interface"] = read_interface(Path(scratch), modules, host.torch)
        return report
