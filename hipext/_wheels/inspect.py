"""The report of `hipext inspect`."""

import json
import tempfile
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from packaging.utils import parse_wheel_filename

from hipext._binary.summary import Binary
from hipext._errors import HipextError, naming
from hipext._machine.facts import Host
from hipext._wheels.archive import open_wheel
from hipext._wheels.builds import MERGED_FORMAT, Build, is_merged
from hipext._wheels.contents import Contents, read_contents
from hipext._wheels.fit import build_in_use, version_text, wheel_problems
from hipext._wheels.guard_file import FILE_NAME as GUARD
from hipext._wheels.guard_file import NoBuild
from hipext._wheels.interface import import_wheel, read_interface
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


def _manifest_document(builds: list[Build]) -> dict[str, Any] | None:
    if is_merged(builds):
        entries = [{"manifest": json.loads(build.manifest.to_json()), "files": build.files} for build in builds]
        return {"format": MERGED_FORMAT, "builds": entries}
    return json.loads(builds[0].manifest.to_json()) if builds else None


def _run(archive: zipfile.ZipFile, used: Contents | NoBuild, host: Host | None, run: Collection[str]) -> dict[str, Any]:
    if not host:
        raise HipextError(f"--{min(run)} needs a torch, and none was found. Name one with --torch.")
    if isinstance(used, NoBuild):
        raise HipextError(str(used))
    archive.extractall(used.folder)
    report: dict[str, Any] = {}
    if "import" in run:
        if not used.manifest:
            raise HipextError("it has no hipext.json, so --import does not know its extensions. Use --load.")
        guards = [file for file in archive.namelist() if file.endswith(f"/{GUARD}")]
        report["imported"] = import_wheel(used, sorted(guards), host)
    if "load" in run:
        modules = {file: one for file, one in used.binaries.items() if one.initialisers or one.torch_symbols}
        report["interface"] = read_interface(used.folder, modules, host.torch)
    return report


def inspect_wheel(path: Path, host: Host | None, *, run: Collection[str] = ()) -> dict[str, Any]:
    """Runs none of the wheel's code unless `run` has `load` or `import`."""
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
        used = build_in_use(contents, host)
        report = {
            "wheel": path.name,
            "manifest": _manifest_document(contents.builds),
            "binaries": [_describe(file, binary) for file, binary in contents.binaries.items()],
            "name_problems": list(name_problems(contents)),
            "load_problems": [str(used)] if isinstance(used, NoBuild) else list(wheel_problems(used, host)),
        }
        if is_merged(contents.builds):
            report["chosen"] = None if isinstance(used, NoBuild) else used.builds[0].manifest.label
        return report | _run(archive, used, host, run) if run else report
