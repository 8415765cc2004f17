"""Static PEP 503 indexes, one for each label: from a mixed one, pip would take the label that sorts last.

A merged wheel is listed under each of its labels, and under `merged`, which suits every user.
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from html import escape
from pathlib import Path
from urllib.parse import quote

from packaging.utils import InvalidSdistFilename, InvalidWheelFilename, parse_sdist_filename, parse_wheel_filename

from hipext._errors import HipextError, naming
from hipext._system.files import hash_file, write_if_changed
from hipext._wheels.archive import builds_of, metadata_of, open_wheel
from hipext._wheels.builds import is_merged

_MERGED = "merged"
_HEAD = '<!DOCTYPE html>\n<meta name="generator" content="hipext">\n'


def _page(title: str, links: Iterable[str]) -> str:
    version = '<meta charset="utf-8">\n<meta name="pypi:repository-version" content="1.0">\n'
    return f"{_HEAD}{version}<title>{escape(title)}</title>\n" + "".join(f"{link}<br>\n" for link in links)


def _folder_links(names: Iterable[str]) -> list[str]:
    return [f'<a href="{quote(name)}/">{escape(name)}</a>' for name in sorted(names)]


def _link(file: Path, folder: Path, base_url: str | None, python: str | None = None) -> str:
    base = base_url.rstrip("/") if base_url else "../.."
    url = f"{base}/{quote(os.fsencode(file.relative_to(folder)))}#sha256={hash_file(file)}"
    requires = f' data-requires-python="{escape(python)}"' if python else ""
    return f'<a href="{escape(url)}"{requires}>{escape(file.name)}</a>'


def _read(wheel: Path) -> tuple[list[str], str, str | None]:
    """The indexes that list the wheel, its project, and the Pythons that it requires."""
    with naming(str(wheel)), open_wheel(wheel) as archive:
        try:
            project, version, _, _ = parse_wheel_filename(wheel.name)
        except InvalidWheelFilename:
            raise HipextError("it is not named like a wheel.") from None
        builds = builds_of(archive)
        labels = sorted({build.manifest.label for build in builds})
        if is_merged(builds):
            labels.append(_MERGED)
        elif not builds and version.local:
            labels.append(version.local)
        if not labels:
            raise HipextError("it has neither a manifest nor a local version, so its label is unknown.")
        return labels, project, metadata_of(archive).get("requires_python")


def _sdist_links(folder: Path, base_url: str | None) -> dict[str, list[str]]:
    links: dict[str, list[str]] = defaultdict(list)
    for sdist in sorted(folder.rglob("*.tar.gz")):
        with suppress(InvalidSdistFilename):
            links[parse_sdist_filename(sdist.name)[0]].append(_link(sdist, folder, base_url))
    return links


def _is_ours(page: Path) -> bool:
    return page.read_bytes().startswith(_HEAD.encode())


def write_index(folder: Path, base_url: str | None) -> dict[str, list[str]]:
    """Returns each label's wheels."""
    links: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    listed = defaultdict(list)
    for wheel in sorted(folder.rglob("*.whl")):
        labels, project, python = _read(wheel)
        link = _link(wheel, folder, base_url, python)
        for label in labels:
            links[label][project].append(link)
            listed[label].append(wheel.name)
    if not links:
        raise HipextError(f"{folder} holds no wheel.")
    pages = {folder / "index.html": _page("Labels", _folder_links(links))}
    sdists = _sdist_links(folder, base_url)
    for label, projects in links.items():
        pages[folder / label / "index.html"] = _page(label, _folder_links(projects))
        for name, wheels in projects.items():
            pages[folder / label / name / "index.html"] = _page(name, wheels + sdists.get(name, []))
    if foreign := [page for page in pages if page.exists() and not _is_ours(page)]:
        raise HipextError(f"{foreign[0]} was not written by hipext. Move it away, or use another folder.")
    for page, text in pages.items():
        write_if_changed(page, text.encode("ascii", "xmlcharrefreplace"))
    for page in [*folder.glob("*/index.html"), *folder.glob("*/*/index.html")]:
        if page not in pages and _is_ours(page):
            page.unlink()
    return dict(listed)
