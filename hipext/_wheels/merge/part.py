"""One of the wheels to merge."""

import hashlib
import json
import re
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from hipext._errors import HipextError, naming
from hipext._system.files import plain_mode
from hipext._wheels import guard_file, manifest
from hipext._wheels.archive import open_wheel
from hipext._wheels.builds import is_merged
from hipext._wheels.contents import read_contents
from hipext._wheels.manifest import Manifest
from hipext._wheels.repack import WheelName, with_version


@dataclass(frozen=True)
class Member:
    stored_as: str
    sha256: str
    mode: int


@dataclass(frozen=True)
class Part:
    path: Path
    name: WheelName
    version: str
    """Without the local part."""
    manifest: Manifest
    document: dict[str, Any]
    """The manifest as it is stored."""
    metadata: bytes
    """METADATA, with `version`."""
    description: bytes
    """WHEEL."""
    members: dict[str, Member]
    """All but the files that are written anew, by their names under `version`."""
    guards: set[str]
    """Each `_hipext.py`."""
    modules: dict[str, str]
    """Each compiled module's file, with its name. hipext need not have built it."""
    libraries: set[str]
    """All that its binaries link to."""

    def __str__(self) -> str:
        return str(self.path)

    @property
    def dist_info(self) -> str:
        return f"{self.name.name}-{self.version}.dist-info"


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Member:
    digest = hashlib.sha256()
    with archive.open(entry) as stream:
        while chunk := stream.read(2**20):
            digest.update(chunk)
    return Member(entry.filename, digest.hexdigest(), plain_mode(entry.external_attr >> 16))


def _read(path: Path, archive: zipfile.ZipFile, scratch: Path) -> Part:
    name, version = WheelName.of(path.name), parse_wheel_filename(path.name)[1].public
    contents = read_contents(archive, name, scratch)
    if not contents.builds:
        raise HipextError("it has no hipext.json, so its build is unknown. Make it with `hipext build`.")
    if is_merged(contents.builds):
        raise HipextError("it is merged already. Give the wheels that it was made from.")
    [build] = contents.builds

    versioned = re.compile(r"^[^/]+(?=\.(dist-info|data)/)")
    members = {
        versioned.sub(f"{name.name}-{version}", entry.filename): _member(archive, entry)
        for entry in archive.infolist()
        if not entry.is_dir()
    }
    dist_info = f"{name.name}-{version}.dist-info"
    metadata, description, document, _ = (
        archive.read(members.pop(f"{dist_info}/{file}").stored_as)
        for file in ("METADATA", "WHEEL", manifest.FILE_NAME, "RECORD")
    )
    guards = {file for file in members if file.endswith(f"/{guard_file.FILE_NAME}")}

    modules = {}
    for file, binary in contents.binaries.items():
        folder, slash, base = file.rpartition("/")
        stem = base.partition(".")[0]
        if stem in binary.initialisers and "." not in folder:
            modules[file] = f"{folder}{slash}{stem}".replace("/", ".")
    for record in build.manifest.extensions:
        if record.file not in contents.binaries:
            raise HipextError(f"it lacks {record.file}, which its manifest lists. An editable wheel cannot be merged.")
        modules[record.file] = record.name
    return Part(
        path=path,
        name=name,
        version=version,
        manifest=build.manifest,
        document=json.loads(document),
        metadata=with_version(metadata, version),
        description=description,
        members={file: member for file, member in members.items() if file not in guards},
        guards=guards,
        modules=modules,
        libraries={library for binary in contents.binaries.values() for library in binary.libraries},
    )


def read_part(path: Path) -> Part:
    try:
        parse_wheel_filename(path.name)
    except InvalidWheelFilename:
        raise HipextError(f"{path} is not named like a wheel.") from None
    with (
        naming(str(path)),
        open_wheel(path, check_record=True) as archive,
        tempfile.TemporaryDirectory(prefix="hipext-merge-") as scratch,
    ):
        return _read(path, archive, Path(scratch))
