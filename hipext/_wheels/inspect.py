"""What is really in any wheel, whether its name tells the truth, and whether it would load here."""

import ctypes.util
import re
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from packaging.tags import sys_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from hipext._archs.parse import VENDORS, parse_request
from hipext._archs.target import join, sort_targets
from hipext._errors import HipextError, naming
from hipext._host.facts import Host
from hipext._host.torch_install import release_of
from hipext._wheels.archive import dist_info_file, extract, manifest_of, open_wheel
from hipext._wheels.binary import Binary, exported_symbols, read_binary
from hipext._wheels.fit import load_problems, version_text
from hipext._wheels.guard_file import torch_mismatch
from hipext._wheels.interface import read_interface
from hipext._wheels.labels import build_tag, label_in
from hipext._wheels.manifest import Manifest
from hipext._wheels.repack import WheelName
from hipext._wheels.verify import missing_targets

_RUNTIMES = {
    "cuda": re.compile(r"lib(cudart|c10_cuda|torch_cuda)\b"),
    "rocm": re.compile(r"lib(amdhip64|c10_hip|torch_hip)\b"),
}
_OLD_MANYLINUX = {"manylinux1": "2_5", "manylinux2010": "2_12", "manylinux2014": "2_17"}


@dataclass(frozen=True)
class Contents:
    name: WheelName
    stated_version: str | None
    manifest: Manifest | None
    binaries: dict[str, Binary]

    @property
    def backends(self) -> set[str]:
        return {
            backend
            for binary in self.binaries.values()
            for backend, runtime in _RUNTIMES.items()
            if backend in binary.targets or any(map(runtime.match, binary.libraries))
        }


def _label_lies(contents: Contents) -> Iterator[str]:
    """Reads other projects' spellings too, such as `cu12torch2.4cxx11abiFALSE`."""
    label = f"{contents.name.version.partition('+')[2]} {contents.name.build}".lower()
    vendor = re.search(r"(?<![a-z])(cpu|cu(?:da)?(?=\d)|rocm)(\d*)", label)
    if vendor:
        backend = {"cpu": "cpu", "rocm": "rocm"}.get(vendor[1], "cuda")
        if others := contents.backends - {backend}:
            yield f"the name says {backend}, and it holds code for {join(sorted(others))}"
        runtimes = {
            name for binary in contents.binaries.values() for name in binary.libraries if name.startswith("libcudart")
        }
        if backend == "cuda" and (wrong := [name for name in runtimes if f".so.{vendor[2][:2]}" not in name]):
            yield f"the name says {vendor[0]}, and it needs {join(wrong)}"
    abis = {binary.cxx11_abi for binary in contents.binaries.values()}
    if (abi := re.search("cxx11abi(true|false)", label)) and (abi[1] != "true") in abis:
        yield f"the name says {abi[0]}, and its binaries have the other C++ ABI"
    if manifest := contents.manifest:
        agrees = label_in(contents.name.version) == manifest.label or label.endswith(build_tag(manifest.label)[1:])
        if vendor and not agrees:
            yield f"the name's label is not the manifest's, {manifest.label}"


def _tag_lies(contents: Contents) -> Iterator[str]:
    _, abi, platforms = contents.name.tags.split("-")
    if contents.stated_version and contents.stated_version.lower() != contents.name.version.lower():
        yield f"the name says version {contents.name.version}, and METADATA says {contents.stated_version}"
    for old, new in _OLD_MANYLINUX.items():
        platforms = platforms.replace(f"{old}_", f"manylinux_{new}_")
    glibc = min((tuple(map(int, pair)) for pair in re.findall(r"manylinux_(\d+)_(\d+)", platforms)), default=None)
    for file, binary in contents.binaries.items():
        if platforms == "any" or (binary.machine in ("x86_64", "aarch64") and binary.machine not in platforms):
            yield f"the name says {platforms}, and {file} is for {binary.machine}"
        if glibc and (needed := binary.versions.get("GLIBC", ())[:2]) > glibc:
            yield f"the name promises glibc {version_text(glibc)}, and {file} needs {version_text(needed)}"
        if (python := re.search(r"\.cpython-(\d+t?)-", file)) and not abi.startswith(f"cp{python[1]}"):
            yield f"the name says {abi}, and {file} is for cp{python[1]} only"


def _manifest_lies(manifest: Manifest, binaries: dict[str, Binary]) -> Iterator[str]:
    for record in manifest.extensions:
        if record.file not in binaries:
            yield f"the manifest lists {record.file}, which is absent"
        elif found := binaries[record.file].targets.get(manifest.backend):
            claimed = parse_request(VENDORS[manifest.backend], " ".join(record.archs))
            if missing := missing_targets(claimed, found):
                yield f"the manifest says that {record.name} has code for {join(missing)}, and it has none"


_exports = cache(exported_symbols)


def _link_problems(file: str, binary: Binary, contents: Contents, host: Host) -> Iterator[str]:
    torch_folder = host.torch.folder / "lib"
    folders = [torch_folder, *host.wheel_folders("lib"), *(host.toolkit.library_dirs if host.toolkit else ())]
    bundled = {Path(name).name for name in contents.binaries}
    absent = [
        name
        for name in binary.libraries
        if not (name in bundled or name.startswith("ld-") or any((folder / name).exists() for folder in folders))
        # A ROCm torch bundles `libamdhip64.so`, which answers to its versioned name once loaded.
        and not (torch_folder / f"{name.partition('.so')[0]}.so").exists()
        and ctypes.util.find_library(name.removeprefix("lib").partition(".so")[0]) != name
    ]
    if absent:
        yield f"{file} needs {join(absent)}, which this machine lacks"
    elif binary.torch_symbols and not bundled.intersection(binary.libraries):
        libraries = [*torch_folder.glob("libc10*.so"), *torch_folder.glob("libtorch*.so")]
        if libraries and (undefined := set(binary.torch_symbols).difference(*map(_exports, libraries))):
            yield f"this torch lacks {len(undefined)} symbols that {file} needs, such as {min(undefined)}"


def _obstacles(contents: Contents, host: Host | None) -> Iterator[str]:
    if parse_wheel_filename(str(contents.name))[3].isdisjoint(sys_tags()):
        yield f"this Python does not take wheels tagged {contents.name.tags}"
    for file, binary in contents.binaries.items():
        yield from (f"{file}: {problem}" for problem in load_problems(binary, host.torch if host else None))
    if not host:
        yield from ["no torch was found"] * any(binary.torch_symbols for binary in contents.binaries.values())
        return
    if contents.backends and host.torch.backend not in contents.backends:
        yield f"it is for {join(sorted(contents.backends))}, and torch {host.torch.version} is for {host.torch.backend}"
    elif contents.manifest and (problem := torch_mismatch(contents.manifest, host.torch)):
        yield problem
    else:
        for file, binary in contents.binaries.items():
            yield from _link_problems(file, binary, contents, host)
    if targets := sort_targets(
        t for binary in contents.binaries.values() for t in binary.targets.get(host.backend, ())
    ):
        toolkit = contents.manifest and contents.manifest.toolkit
        release = release_of(toolkit.version if toolkit else host.toolkit_version)
        if host.gpus and not any(target.runs_on(gpu, release) for target in targets for gpu in host.gpus):
            yield f"it has no code for this machine's GPU ({join(host.gpus)})"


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
    except InvalidWheelFilename:
        raise HipextError(f"{path} is not named like a wheel.") from None
    with (
        naming(str(path)),
        open_wheel(path) as archive,
        tempfile.TemporaryDirectory(prefix="hipext-inspect-") as scratch,
    ):
        binaries = {}
        for name in (name for name in archive.namelist() if not name.endswith("/")):
            with archive.open(name) as stream:
                is_elf = stream.read(4) == b"\x7fELF"
            if is_elf and re.search(r"\.so(\.|$)", name):
                with naming(name):
                    binaries[name] = read_binary(extract(archive, name, Path(scratch)))
            elif load:
                extract(archive, name, Path(scratch))
        version = re.search(rb"(?m)^Version: (\S+)", dist_info_file(archive, "METADATA") or b"")
        stated = version[1].decode(errors="replace") if version else None
        contents = Contents(WheelName.of(path.name), stated, manifest_of(archive), binaries)
        obstacles = list(_obstacles(contents, host))
        report = {
            "wheel": path.name,
            "manifest": asdict(contents.manifest) if contents.manifest else None,
            "binaries": [_describe(file, binary) for file, binary in binaries.items()],
            "name_problems": [
                *_label_lies(contents),
                *_tag_lies(contents),
                *(_manifest_lies(contents.manifest, binaries) if contents.manifest else ()),
            ],
            "load_problems": obstacles,
        }
        if load:
            if not host:
                raise HipextError("--load needs a torch, and none was found. Name one with --torch.")
            files = [file for file, binary in binaries.items() if binary.initialisers or binary.torch_symbols]
            report["interface"] = read_interface(Path(scratch), {file: binaries[file] for file in files}, host.torch)
        return report
