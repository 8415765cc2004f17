"""Whether a wheel's name and manifest tell the truth about its contents."""

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_version

from hipext._archs.parse import VENDORS, parse_request
from hipext._archs.target import join
from hipext._binary.summary import Binary, missing_targets
from hipext._wheels.contents import Contents
from hipext._wheels.fit import version_text
from hipext._wheels.labels import build_tag, label_in
from hipext._wheels.manifest import Manifest

_OLD_MANYLINUX = {"manylinux1": "2_5", "manylinux2010": "2_12", "manylinux2014": "2_17"}


def promised_glibc(platforms: str) -> tuple[int, ...] | None:
    """The oldest that the manylinux tags name, if there are any."""
    for old, new in _OLD_MANYLINUX.items():
        platforms = platforms.replace(f"{old}_", f"manylinux_{new}_")
    return min((tuple(map(int, pair)) for pair in re.findall(r"manylinux_(\d+)_(\d+)", platforms)), default=None)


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
    if abi := re.search("cxx11abi(true|false)", label):
        other_abi = abi[1] == "false"
        if other_abi in abis:
            yield f"the name says {abi[0]}, and its binaries have the other C++ ABI"
    if manifest := contents.manifest:
        agrees = label_in(contents.name.version) == manifest.label or label.endswith(build_tag(manifest.label)[1:])
        if vendor and not agrees:
            yield f"the name's label is not the manifest's, {manifest.label}"


def _tag_lies(contents: Contents) -> Iterator[str]:
    _, abi, platforms = contents.name.tags.split("-")
    if contents.stated_version and canonicalize_version(contents.stated_version) != canonicalize_version(
        contents.name.version
    ):
        yield f"the name says version {contents.name.version}, and METADATA says {contents.stated_version}"
    glibc = promised_glibc(platforms)
    for file, binary in contents.binaries.items():
        if platforms == "any" or (binary.machine in ("x86_64", "aarch64") and binary.machine not in platforms):
            yield f"the name says {platforms}, and {file} is for {binary.machine}"
        if glibc and (needed := binary.versions.get("GLIBC", ())[:2]) > glibc:
            yield f"the name promises glibc {version_text(glibc)}, and {file} needs {version_text(needed)}"
        if (python := re.search(r"[.-]cpython-(\d+t?)-", file)) and not abi.startswith(f"cp{python[1]}"):
            yield f"the name says {abi}, and {file} is for cp{python[1]} only"


def _manifest_lies(manifest: Manifest, binaries: dict[str, Binary]) -> Iterator[str]:
    for record in manifest.extensions:
        if record.file not in binaries:
            yield f"the manifest lists {record.file}, which is absent"
        elif others := binaries[record.file].targets.keys() - {manifest.backend}:
            yield f"the manifest says that {record.file} is for {manifest.backend}, and it holds {min(others)} code"
        elif found := binaries[record.file].targets.get(manifest.backend):
            claimed = parse_request(VENDORS[manifest.backend], " ".join(record.archs))
            if missing := missing_targets(claimed, found):
                yield f"the manifest says that {record.name} has code for {join(missing)}, and it has none"


def name_problems(contents: Contents) -> Iterator[str]:
    yield from _label_lies(contents)
    yield from _tag_lies(contents)
    for build in contents.builds:
        yield from _manifest_lies(build.placed, contents.binaries)
