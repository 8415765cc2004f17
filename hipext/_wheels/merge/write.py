"""Writing the merged wheel. Its bytes depend only on the wheels' contents, not on their order or times."""

import json
import time
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from hipext._errors import HipextError, naming
from hipext._wheels import guard_file, manifest
from hipext._wheels.builds import merged_document
from hipext._wheels.merge.advice import notices
from hipext._wheels.merge.compare import compare
from hipext._wheels.merge.first_import import with_guard_first
from hipext._wheels.merge.layout import Layout, lay_out
from hipext._wheels.merge.name import merged_name
from hipext._wheels.merge.part import Part, read_part
from hipext._wheels.repack import WheelName, with_tags
from hipext._wheels.writer import writing_wheel

_FIRST_ZIP_SECOND = 315532800  # The format starts in 1980.


@dataclass(frozen=True)
class Merged:
    path: Path
    builds: list[manifest.Manifest]
    notices: list[str]


def _python_files(layout: Layout, name: WheelName, archives: dict[Path, zipfile.ZipFile]) -> dict[str, bytes]:
    """The guards, and what leads each import to one."""
    builds = [(placed.part.manifest, placed.modules) for placed in layout.builds]
    guard = guard_file.merged_guard_source(builds, name.name, name.version)
    packages = {file.rpartition("/")[0] for placed in layout.builds for file in placed.part.guards}
    files = {}
    for module in {module for placed in layout.builds for module in placed.modules}:
        path = module.replace(".", "/")
        if f"{path.rpartition('/')[0]}/__init__.py" in layout.copied:
            packages.add(path.rpartition("/")[0])
        else:
            files[f"{path}.py"] = guard
    if taken := sorted(files.keys() & layout.copied.keys()):
        raise HipextError(f"{taken[0]} has the name of an extension, and a merged wheel needs that name. Rename it.")

    own = {file.partition("/")[0].partition(".")[0] for file in layout.copied}
    for package in packages:
        files[f"{package}/{guard_file.FILE_NAME}"] = guard
        if (init := f"{package}/__init__.py") in layout.copied:
            part, member = layout.copied[init]
            with naming(init):
                files[init] = with_guard_first(archives[part.path].read(member.stored_as), own)
    return files


def _dist_info_files(layout: Layout, name: WheelName) -> dict[str, bytes]:
    first = layout.builds[0].part
    document = merged_document([(placed.part.document, placed.files) for placed in layout.builds])
    text = (json.dumps(document, indent=2) + "\n").encode()
    if len(text) > manifest.LARGEST:
        raise HipextError(f"the merged manifest would pass {manifest.LARGEST >> 20} MB. Merge fewer builds.")
    return {
        f"{first.dist_info}/METADATA": first.metadata,
        f"{first.dist_info}/WHEEL": with_tags(first.description, name),
        f"{first.dist_info}/{manifest.FILE_NAME}": text,
    }


def _write(path: Path, name: WheelName, parts: Sequence[Part], source_date: int | None) -> None:
    layout, dist_info = lay_out(parts), parts[0].dist_info
    date = time.gmtime(max(source_date or 0, _FIRST_ZIP_SECOND))[:6]
    with ExitStack() as stack:
        archives = {part.path: stack.enter_context(zipfile.ZipFile(part.path)) for part in parts}
        written = _python_files(layout, name, archives) | _dist_info_files(layout, name)
        wheel = stack.enter_context(writing_wheel(path))
        # The wheel format asks for the dist-info last.
        for file in sorted({*layout.copied, *written}, key=lambda file: (file.startswith(dist_info), file)):
            if file in written:
                wheel.add(file, written[file], date)
                continue
            part, member = layout.copied[file]
            entry = archives[part.path].getinfo(member.stored_as)
            with archives[part.path].open(entry) as stream:
                wheel.add_stream(file, stream, entry.file_size, date, member.mode)
        wheel.add_record(dist_info, date)


def merge(wheels: Sequence[Path], out: Path, source_date: int | None, *, allow_other_flags: bool = False) -> Merged:
    parts = sorted(
        map(read_part, wheels),
        key=lambda part: (part.manifest.label, part.manifest.torch.version, part.manifest.torch.git_version),
    )
    name = merged_name(parts)
    compare(parts, allow_other_flags=allow_other_flags)
    path = out / str(name)
    if path.exists() and any(path.samefile(part.path) for part in parts):
        raise HipextError(f"the merged wheel would replace {path}, which it is made from. Name another --out.")
    _write(path, name, parts, source_date)
    return Merged(path, [part.manifest for part in parts], list(notices(path, parts)))
