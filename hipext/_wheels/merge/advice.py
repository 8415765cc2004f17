"""What will stand between a merged wheel and its users."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.metadata import parse_email

from hipext._archs.target import join
from hipext._wheels.merge.part import Part
from hipext._wheels.name_check import promised_glibc

PYPI_LIMIT = 100 * 2**20
_BINARY_BY_FILE_NAME = re.compile(rb"""\.so["']|EXT_SUFFIX|EXTENSION_SUFFIXES""")


def _dependency_notices(metadata: bytes) -> Iterator[str]:
    for requirement in parse_email(metadata)[0].get("requires_dist", []):
        if "@" in requirement.partition(";")[0]:
            yield f"PyPI refuses a wheel that depends on a URL, as this does with `{requirement}`."
        elif re.match(r"(?i)hipext(?![\w.-])", requirement):
            yield "the wheel depends on hipext, which is on no index: a stranger could own that name. Take it out."


def notices(wheel: Path, parts: Sequence[Part]) -> Iterator[str]:
    if (size := wheel.stat().st_size) > PYPI_LIMIT:
        sizes = join([f"{part.manifest.label} {part.path.stat().st_size >> 20} MB" for part in parts])
        yield (
            f"the wheel has {size >> 20} MB ({sizes}), and PyPI takes {PYPI_LIMIT >> 20} MB a file unless it has "
            "raised the project's limit. Merge fewer builds or targets, or use stable-abi to need one for all torches."
        )
    if unrepaired := [part.path.name for part in parts if not promised_glibc(part.name.tags)]:
        yield f"PyPI takes only manylinux wheels. Run `hipext repair` on {join(unrepaired)} first."
    yield from _dependency_notices(parts[0].metadata)
    with zipfile.ZipFile(parts[0].path) as archive:
        sources = [member.stored_as for file, member in parts[0].members.items() if file.endswith(".py")]
        searching = [file for file in sources if _BINARY_BY_FILE_NAME.search(archive.read(file))]
    if searching:
        yield (
            f"{join(searching)} may look for a binary by its file's name, and each build's now has another. "
            'To find an extension, use importlib.util.find_spec("PACKAGE._C").origin.'
        )
