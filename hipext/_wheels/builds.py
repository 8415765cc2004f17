"""The builds that a wheel holds: one under a manifest of format 1, and a list under format 2, after `hipext merge`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hipext import __version__
from hipext._errors import HipextError
from hipext._wheels.manifest import FILE_NAME, LARGEST, Manifest, read_manifest

MERGED_FORMAT = 2


@dataclass(frozen=True)
class Build:
    manifest: Manifest
    """As the build wrote it."""
    files: dict[str, str] | None = None
    """In a merged wheel: this build's own files, from their names in its first wheel to their names here."""

    def member(self, file: str) -> str:
        return (self.files or {}).get(file, file)

    @property
    def placed(self) -> Manifest:
        """The manifest, with each extension's file as this wheel names it."""
        extensions = [replace(record, file=self.member(record.file)) for record in self.manifest.extensions]
        return replace(self.manifest, extensions=extensions)


def is_merged(builds: Sequence[Build]) -> bool:
    return any(build.files is not None for build in builds)


def merged_document(builds: Sequence[tuple[Mapping[str, Any], Mapping[str, str]]]) -> dict[str, Any]:
    """From each build's parsed manifest, with any fields that a later release added, and its files."""
    entries = [{"manifest": manifest, "files": files} for manifest, files in builds]
    return {"format": MERGED_FORMAT, "hipext": __version__, "builds": entries}


def _read_entry(entry: object) -> Build:
    match entry:
        case {"manifest": dict(manifest), "files": dict(files)} if all(isinstance(f, str) for f in files.values()):
            return Build(read_manifest(json.dumps(manifest).encode()), files)
    raise HipextError(f"its {FILE_NAME} is damaged: a build lacks `manifest` or `files`")


def read_builds(data: bytes) -> list[Build]:
    try:
        document = json.loads(data) if len(data) <= LARGEST else None
    except (ValueError, RecursionError):
        document = None  # read_manifest names the fault.
    match document:
        case {"format": number, "builds": [_, *_] as entries} if number == MERGED_FORMAT:
            return [_read_entry(entry) for entry in entries]
    return [Build(read_manifest(data))]
