"""The packages of this environment, as they are on disk now."""

import json
import os
import site
import sys
from importlib import invalidate_caches, metadata
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name


def search_path() -> list[str]:
    """With the user's own folder, which pip may have just made. The current folder may hold a package's sources."""
    own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [folder for folder in dict.fromkeys([*own, *sys.path]) if folder and folder != os.getcwd()]


def find_installed(name: str) -> metadata.Distribution | None:
    invalidate_caches()
    return next(iter(metadata.distributions(name=name, path=search_path())), None)


def all_installed() -> dict[str, metadata.Distribution]:
    invalidate_caches()
    found = [one for one in metadata.distributions(path=search_path()) if one.read_text("RECORD")]
    return {canonicalize_name(one.metadata["Name"]): one for one in reversed(found)}


def files_of(package: metadata.Distribution) -> list[Path]:
    paths = (Path(os.path.normpath(str(package.locate_file(file)))) for file in package.files or ())
    return [path for path in paths if os.path.lexists(path)]


def origin_of(package: metadata.Distribution) -> Any:
    """Its `direct_url.json`. A package from an index has none."""
    return json.loads(package.read_text("direct_url.json") or "{}")
