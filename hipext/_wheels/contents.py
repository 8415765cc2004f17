"""What is really in a wheel, whoever built it."""

import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from hipext._binary.summary import Binary, read_binary
from hipext._errors import naming
from hipext._wheels.archive import builds_of, extract, metadata_of
from hipext._wheels.builds import Build, is_merged
from hipext._wheels.manifest import Manifest
from hipext._wheels.repack import WheelName

_RUNTIMES = {
    "cuda": re.compile(r"lib(cudart|c10_cuda|torch_cuda)\b"),
    "rocm": re.compile(r"lib(amdhip64|c10_hip|torch_hip)\b"),
}


@dataclass(frozen=True)
class Contents:
    name: WheelName
    stated_version: str | None
    builds: list[Build]
    binaries: dict[str, Binary]
    folder: Path
    """Where the binaries were unpacked."""

    @property
    def manifest(self) -> Manifest | None:
        """Of a wheel that holds one build of hipext's."""
        return self.builds[0].manifest if self.builds and not is_merged(self.builds) else None

    def only(self, build: Build) -> "Contents":
        """A merged wheel, as if it held that build alone."""
        theirs = {file for other in self.builds for file in (other.files or {}).values()}
        theirs -= set((build.files or {}).values())
        binaries = {file: binary for file, binary in self.binaries.items() if file not in theirs}
        return replace(self, builds=[Build(build.placed)], binaries=binaries)

    @property
    def backends(self) -> set[str]:
        return backends_of(self.binaries.values())


def backends_of(binaries: Iterable[Binary]) -> set[str]:
    return {
        backend
        for binary in binaries
        for backend, runtime in _RUNTIMES.items()
        if backend in binary.targets or any(map(runtime.match, binary.libraries))
    }


def read_contents(archive: zipfile.ZipFile, name: WheelName, folder: Path) -> Contents:
    """Unpacks the libraries into the folder."""
    binaries = {}
    for file in (file for file in archive.namelist() if re.search(r"\.so(\.[^/]*)?$", file)):
        with archive.open(file) as stream:
            is_elf = stream.read(4) == b"\x7fELF"
        if is_elf:
            with naming(file):
                binaries[file] = read_binary(extract(archive, file, folder))
    return Contents(name, metadata_of(archive).get("version"), builds_of(archive), binaries, folder)
