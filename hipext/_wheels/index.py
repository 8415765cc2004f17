"""Static PEP 503 indexes, one for each label: from a mixed one, pip would take the label that sorts last."""

import os
from collections import defaultdict
from collections.abc import Iterable
from html import escape
from pathlib import Path
from urllib.parse import quote

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from hipext._errors import HipextError, naming
from hipext._host.files import hash_file, write_if_changed
from hipext._wheels.archive import manifest_of, metadata_of, open_wheel

_HEAD = '<!DOCTYPE html>\n<meta name="generator" content="hipext">\n'


def _page(title: str, links: Iterable[str]) -> str:
    version = '<meta charset="utf-8">\n<meta name="pypi:repository-version" content="1.0">\n'
    return f"{_HEAD}{version}<title>{escape(title)}</title>\n" + "".join(f"{link}<br>\n" for link in links)


def _folder_links(names: Iterable[str]) -> list[str]:
    return [f'<a href="{quote(name)}/">{escape(name)}</a>' for name in sorted(names)]


def _entry(wheel: Path, folder: Path, base_url: str | None) -> tuple[str, str, str]:
    """The wheel's label, its project and its link."""
    with naming(str(wheel)), open_wheel(wheel) as archive:
        try:
            project, version, _, _ = parse_wheel_filename(wheel.name)
        except InvalidWheelFilename:
            raise HipextError("it is not named like a wheel.") from None
        manifest, metadata = manifest_of(archive), metadata_of(archive)
        if not (label := manifest.label if manifest else version.local):
            raise HipextError("it has neither a manifest nor a local version, so its label is unknown.")
    base = base_url.rstrip("/") if base_url else "../.."
    url = f"{base}/{quote(os.fsencode(wheel.relative_to(folder)))}#sha256={hash_file(wheel)}"
    python = metadata.get("requires_python")
    requires = f' data-requires-python="{escape(python)}"' if python else ""
    return label, project, f'<a href="{escape(url)}"{requires}>{escape(wheel.name)}</a>'


def _is_ours(page: Path) -> bool:
    return page.read_bytes().startswith(_HEAD.encode())


def write_index(folder: Path, base_url: str | None) -> dict[str, list[str]]:
    """Returns each label's wheels."""
    links: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    listed = defaultdict(list)
    for wheel in sorted(folder.rglob("*.whl")):
        label, project, link = _entry(wheel, folder, base_url)
        links[label][project].append(link)
        listed[label].append(wheel.name)
    if not links:
        raise HipextError(f"{folder} holds no wheel.")
    pages = {folder / "index.html": _page("Labels", _folder_links(links))}
    for label, projects in links.items():
        pages[folder / label / "index.html"] = _page(label, _folder_links(projects))
        pages |= {folder / label / name / "index.html": _page(name, files) for name, files in projects.items()}
    if foreign := [page for page in pages if page.exists() and not _is_ours(page)]:
        raise HipextError(f"{foreign[0]} was not written by hipext. Move it away, or use another folder.")
    for page, text in pages.items():
        write_if_changed(page, text.encode("ascii", "xmlcharrefreplace"))
    for page in [*folder.glob("*/index.html"), *folder.glob("*/*/index.html")]:
        if page not in pages and _is_ours(page):
            page.unlink()
    return dict(listed)
