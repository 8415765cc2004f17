"""Opening a wheel that may come from anywhere."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from packaging.metadata import RawMetadata, parse_email

from hipext._errors import HipextError
from hipext._wheels import manifest
from hipext._wheels.builds import Build, read_builds

LARGEST_UNPACKED = 16 * 2**30


def _refuse_unsafe(archive: zipfile.ZipFile) -> None:
    names = archive.namelist()
    for name in names:
        if name.startswith("/") or "\\" in name or ".." in PurePosixPath(name).parts:
            raise HipextError(f"its member {name!r} leads out of the wheel")
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.infolist()):
        raise HipextError("it is compressed by another method than deflate")
    if len(set(names)) != len(names):
        raise HipextError("it holds two members of one name")
    if sum(member.file_size for member in archive.infolist()) > LARGEST_UNPACKED:
        raise HipextError(f"it unpacks to more than {LARGEST_UNPACKED >> 30} GB")


@contextmanager
def open_wheel(path: Path, *, check_record: bool = False) -> Iterator[zipfile.ZipFile]:
    """With `check_record`, every member that is read to its end is checked against RECORD."""
    from wheel.wheelfile import WheelError, WheelFile

    try:
        with zipfile.ZipFile(path) as archive:
            _refuse_unsafe(archive)
            if not check_record:
                yield archive
                return
        with WheelFile(path) as checked:
            yield checked
    except HipextError:
        raise
    except WheelError as error:
        raise HipextError(f"it disagrees with its RECORD ({error})") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, RuntimeError, ValueError) as error:
        raise HipextError(f"it is not a sound wheel ({error})") from None


def _dist_info_file(archive: zipfile.ZipFile, name: str) -> bytes | None:
    for member in archive.namelist():
        folder, _, rest = member.partition("/")
        if folder.endswith(".dist-info") and rest == name:
            with archive.open(member) as stream:
                return stream.read(manifest.LARGEST + 1)
    return None


def builds_of(archive: zipfile.ZipFile) -> list[Build]:
    """Empty for a wheel that hipext did not make."""
    data = _dist_info_file(archive, manifest.FILE_NAME)
    return [] if data is None else read_builds(data)


def metadata_of(archive: zipfile.ZipFile) -> RawMetadata:
    return parse_email(_dist_info_file(archive, "METADATA") or b"")[0]


def extract(archive: zipfile.ZipFile, name: str, folder: Path) -> Path:
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(name) as source, path.open("wb") as target:
        shutil.copyfileobj(source, target)
    return path
