"""From an entry of `prebuilt.urls` to the wheels that it may offer, the likeliest first."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urldefrag, urljoin, urlsplit, urlunsplit

from mousebender import simple
from packaging.utils import canonicalize_name

from hipext._errors import HipextError
from hipext._wheels.prebuilt.fetch import Fetcher, NotFoundError
from hipext._wheels.prebuilt.names import Sought

_LARGEST_PAGE = 32 * 2**20


@dataclass(frozen=True)
class Candidate:
    file_name: str
    place: str | Path
    """A URL, or a file on this machine."""
    hashes: dict[str, str] = field(default_factory=dict)


class _BaseFinder(HTMLParser):
    """The first `<base href>` of a page, from which its links start."""

    href: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "base" and self.href is None:
            self.href = dict(attrs).get("href")


def _local(url: str) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def _ranked(found: Iterable[Candidate], sought: Sought) -> list[Candidate]:
    ranked = [(rank, candidate) for candidate in found if (rank := sought.rank(candidate.file_name))]
    return [candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0])]


def _links(page: str, content_type: str, url: str, name: str) -> Iterator[Candidate]:
    base = _BaseFinder()
    if "html" in content_type:
        base.feed(page)
    for file in simple.parse_project_details(page, content_type, name)["files"]:
        if not file.get("yanked"):
            link = urljoin(urljoin(url, (base.href or "").strip()), file["url"])
            # Only a page on this machine may point at a file on this machine.
            place = (_local(url) and _local(link)) or link
            yield Candidate(file["filename"], place, {str(k): str(v) for k, v in file["hashes"].items()})


def _listed(page: str, content_type: str, url: str, sought: Sought) -> list[Candidate]:
    try:
        return _ranked(_links(page, content_type, url, sought.name), sought)
    except Exception:  # The parsers have no list of their errors: Python's own for HTML fails an assertion.
        raise HipextError("it is not a package index") from None


def _in_index(url: str, sought: Sought, fetcher: Fetcher) -> list[Candidate]:
    parts, page = urlsplit(url), io.BytesIO()
    project = urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/{canonicalize_name(sought.name)}/"))
    try:
        response = fetcher.save(project, page, _LARGEST_PAGE, simple.ACCEPT_SUPPORTED)
    except NotFoundError:  # Perhaps the URL is itself a page of links.
        response = fetcher.save(url, page, _LARGEST_PAGE, simple.ACCEPT_SUPPORTED)
    content_type = response.headers.get("Content-Type", "text/html").partition(";")[0].strip().lower()
    return _listed(page.getvalue().decode(errors="replace"), content_type, response.url, sought)


def _in_folder(folder: Path, sought: Sought) -> list[Candidate]:
    page = folder / canonicalize_name(sought.name) / "index.html"
    if page.is_file():
        return _listed(page.read_text(encoding="utf-8", errors="replace"), "text/html", page.as_uri(), sought)
    if not folder.is_dir():
        raise NotFoundError("no such folder")
    return _ranked((Candidate(path.name, path) for path in sorted(folder.glob("*.whl"))), sought)


def fill(entry: str, sought: Sought, label: str | None = None, file_name: str = "{filename}") -> str:
    values = {"name": sought.name, "version": sought.version, "label": label or sought.label, "filename": file_name}
    escape = (lambda text: quote(text, safe="{}")) if "://" in entry else str
    return re.sub(r"\{(name|version|label|filename)\}", lambda found: escape(values[found[1]]), entry)


def _at(filled: str, file_name: str | None, sought: Sought, root: Path, fetcher: Fetcher) -> list[Candidate]:
    url, fragment = urldefrag(filled) if "://" in filled else (filled, "")
    path = _local(url) or (None if "://" in url else root / os.path.expanduser(url))
    last = path.name if path else unquote(urlsplit(url).path.rpartition("/")[2])
    if file_name or last.endswith(".whl"):
        return _ranked([Candidate(file_name or last, path or url, dict(parse_qsl(fragment)))], sought)
    return _in_folder(path, sought) if path else _in_index(url, sought, fetcher)


def candidates(entry: str, sought: Sought, root: Path, fetcher: Fetcher) -> Iterator[Candidate]:
    if "{filename}" in entry:
        for label in [*sought.labels, None]:
            for file_name in sought.file_names(label):
                yield from _at(fill(entry, sought, label, file_name), file_name, sought, root, fetcher)
        return
    labels, absent = sought.labels if "{label}" in entry else [sought.label], []
    for label in labels:
        try:
            yield from _at(fill(entry, sought, label), None, sought, root, fetcher)
        except NotFoundError as error:
            absent.append(error)
    if len(absent) == len(labels):
        raise absent[0]
