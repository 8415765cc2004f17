"""What `hipext init` and `hipext ci` share."""

import argparse
import json
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from hipext._errors import HipextError

_PACKAGE = Path(__file__).parent.parent
TEMPLATES = next(folder for folder in (_PACKAGE / "templates", _PACKAGE.parent / "templates") if folder.is_dir())


def add_source_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--hipext-url", metavar="URL", help="where builds get hipext (default: where this one came from)"
    )


def _installed_from() -> str | None:
    with suppress(metadata.PackageNotFoundError):
        if record := json.loads(metadata.distribution("hipext").read_text("direct_url.json") or "null"):
            url, suffix = (
                str(record["url"]),
                f"#subdirectory={record['subdirectory']}" if "subdirectory" in record else "",
            )
            if vcs := record.get("vcs_info"):
                # pip 23 refuses a version control URL that has no host.
                return f"{vcs['vcs']}+{url.replace('file:///', 'file://localhost/')}@{vcs['commit_id']}{suffix}"
            return url + suffix
    return None


def hipext_requirement(url: str | None) -> str:
    """Never the bare name: it is not on any index, and a stranger could take it."""
    if url and Path(url).exists():
        url = Path(url).resolve().as_uri()
    if not (url := url or _installed_from()):
        raise HipextError(
            "this hipext does not record where it came from. Give its git or wheel URL with --hipext-url."
        )
    with suppress(InvalidRequirement):
        if "://" in url and Requirement(f"hipext @ {url}").url == url:
            return f"hipext @ {url}"
    raise HipextError(f"--hipext-url must be a URL or an existing path, not {url!r}.")


def write_new(files: Mapping[Path, str]) -> None:
    """Writes all of the files or, if any exists, none."""
    if taken := [str(path) for path in files if path.exists() or path.is_symlink()]:
        raise HipextError(f"{', '.join(taken)} already exists. Nothing was written; move it away first.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as stream:
            stream.write(text)
