"""From an entry of `prebuilt.urls` to the wheels that it may offer."""

import io
import os
import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urldefrag, urljoin, urlsplit, urlunsplit

from mousebender import simple
from packaging.tags import sys_tags
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from hipext._archs.target import Release
from hipext._errors import HipextError
from hipext._wheels.labels import build_tag, file_name_of, with_label
from hipext._wheels.prebuilt.fetch import Fetcher, NotFoundError

_LARGEST_PAGE = 32 * 2**20
# A release page cannot be listed, so its names are guessed: the platforms that CI images and auditwheel give.
_PLATFORMS = ["manylinux_2_28", "linux", *(f"manylinux_2_{minor}" for minor in (34, 35, 39, 31, 24, 17))]
_PLATFORMS += ["manylinux_2_27 manylinux_2_28", "manylinux_2_24 manylinux_2_28"]


@dataclass(frozen=True)
class Sought:
    name: str
    version: str
    """Without a label."""
    label: str
    abi3: Release | None

    def __str__(self) -> str:
        return f"{self.name} {self.version} for {self.label}"

    def file_names(self) -> Iterator[str]:
        name = file_name_of(self.name)
        python = "cp{}{}".format(*self.abi3 or sys.version_info[:2])
        abi = "abi3" if self.abi3 else python + sys.abiflags
        for platforms in _PLATFORMS:
            tags = f"{python}-{abi}-" + ".".join(f"{word}_{platform.machine()}" for word in platforms.split())
            for version in (with_label(self.version, self.label), f"{self.version}-{build_tag(self.label)}"):
                if self.may_be(file_name := f"{name}-{version}-{tags}.whl"):
                    yield file_name

    def may_be(self, file_name: str) -> bool:
        """Only spares downloads. The contents decide."""
        try:
            name, version, build, tags = parse_wheel_filename(file_name)
        except (InvalidWheelFilename, InvalidVersion):
            return False
        names_other = (
            build and re.search(r"cpu|cu\d|rocm\d", build[1]) and not build[1].endswith(build_tag(self.label)[1:])
        )
        return (
            name == canonicalize_name(self.name)
            and version in (Version(self.version), Version(with_label(self.version, self.label)))
            and os.sep not in file_name
            and not names_other
            and not tags.isdisjoint(sys_tags())
        )


@dataclass(frozen=True)
class Candidate:
    file_name: str
    place: str | Path
    """A URL, or a file on this machine."""
    hashes: dict[str, str] = field(default_factory=dict)


def _local(url: str) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def _listed(page: str, content_type: str, url: str, sought: Sought) -> Iterator[Candidate]:
    try:
        for file in simple.parse_project_details(page, content_type, sought.name)["files"]:
            if sought.may_be(file["filename"]) and not file.get("yanked"):
                link = urljoin(url, file["url"])
                # Only a page on this machine may point at a file on this machine.
                place = (_local(url) and _local(link)) or link
                yield Candidate(file["filename"], place, {str(k): str(v) for k, v in file["hashes"].items()})
    except (
        simple.UnsupportedMIMEType,
        simple.UnsupportedAPIVersion,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ):
        raise HipextError("it is not a package index") from None


def _in_index(url: str, sought: Sought, fetcher: Fetcher) -> Iterator[Candidate]:
    parts, page = urlsplit(url), io.BytesIO()
    project = urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/{canonicalize_name(sought.name)}/"))
    try:
        response = fetcher.save(project, page, _LARGEST_PAGE, simple.ACCEPT_SUPPORTED)
    except NotFoundError:  # Perhaps the URL is itself a page of links.
        response = fetcher.save(url, page, _LARGEST_PAGE, simple.ACCEPT_SUPPORTED)
    content_type = response.headers.get("Content-Type", "text/html").partition(";")[0].strip().lower()
    yield from _listed(page.getvalue().decode(errors="replace"), content_type, response.url, sought)


def _in_folder(folder: Path, sought: Sought) -> Iterator[Candidate]:
    page = folder / canonicalize_name(sought.name) / "index.html"
    if page.is_file():
        yield from _listed(page.read_text(encoding="utf-8", errors="replace"), "text/html", page.as_uri(), sought)
    elif folder.is_dir():
        yield from (Candidate(path.name, path) for path in sorted(folder.glob("*.whl")) if sought.may_be(path.name))
    else:
        raise NotFoundError("no such folder")


def fill(entry: str, sought: Sought, file_name: str = "{filename}") -> str:
    values = {"{name}": sought.name, "{version}": sought.version, "{label}": sought.label, "{filename}": file_name}
    escape = (lambda text: quote(text, safe="{}")) if "://" in entry else str
    return re.sub(r"\{(name|version|label|filename)\}", lambda found: escape(values[found[0]]), entry)


def candidates(entry: str, sought: Sought, root: Path, fetcher: Fetcher) -> Iterator[Candidate]:
    for file_name in sought.file_names() if "{filename}" in entry else [""]:
        filled = fill(entry, sought, file_name)
        url, fragment = urldefrag(filled) if "://" in filled else (filled, "")
        path = _local(url) or (None if "://" in url else root / os.path.expanduser(url))
        last = path.name if path else unquote(urlsplit(url).path.rpartition("/")[2])
        if file_name or last.endswith(".whl"):
            if sought.may_be(file_name or last):
                yield Candidate(file_name or last, path or url, dict(parse_qsl(fragment)))
        else:
            yield from _in_folder(path, sought) if path else _in_index(url, sought, fetcher)
