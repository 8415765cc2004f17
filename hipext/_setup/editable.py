"""What a build leaves, so that an install from a folder can tell when it is out of date."""

import glob
import json
import os
import shlex
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hipext._build.checkout import Checkout
from hipext._config.kinds import keys_of
from hipext._config.settings import Settings
from hipext._sources.tree import SOURCE_SUFFIXES
from hipext._system.files import hash_file, stamp_of, write_if_changed
from hipext._variables import HELD_BACK_VARIABLE
from hipext._wheels import stale_check
from hipext._wheels.manifest import Manifest

_NOT_FOR_A_REBUILD = ("cache-limit", "prebuilt", "prebuilt-urls")  # The last may hold a password.


def _record_of(checkout: Checkout) -> Path:
    return checkout.tree.build_base / "in-place.json"


def _files(checkout: Checkout, manifest: Manifest) -> dict[str, str]:
    tables = (checkout.root / name for name in ("pyproject.toml", "setup.py"))
    read = {checkout.tree.path_of(name): digest for name, digest in (manifest.read or {}).items()}
    return read | {str(path): hash_file(path) for path in tables if path.is_file()}


def _globs(checkout: Checkout, manifest: Manifest) -> dict[str, list[str]]:
    """Where a new source would join the build, with those that are there now. A `setup.py`'s globs are unknown."""
    tree, patterns = checkout.tree, list(checkout.tree.patterns)
    if (checkout.root / "setup.py").exists():
        names = map(Path, manifest.read or ())
        patterns += [os.path.join(glob.escape(str(name.parent)), f"*{name.suffix}") for name in names]
    whole = {os.path.join(glob.escape(str(tree.root)), one) for one in patterns if one.endswith(SOURCE_SUFFIXES)}
    return {pattern: glob.glob(pattern, recursive=True) for pattern in sorted(whole) if "*" in pattern}


def held_back(path: Path) -> Path:
    """Where to write a project's file. Under `hipext install`, the old one stays until the new one has passed."""
    if not (folder := os.environ.get(HELD_BACK_VARIABLE)):
        return path
    aside = Path(folder, os.path.realpath(path.parent)[1:], path.name)
    if path.exists():
        return aside
    aside.parent.mkdir(parents=True, exist_ok=True)
    aside.unlink(missing_ok=True)
    aside.symlink_to(path.absolute())  # So the install learns of a first binary too, wherever it lies.
    return path


def record_in_place(checkout: Checkout, manifest: Manifest, binaries: Mapping[Path, int]) -> None:
    # A stamp spares reading the file again, so it is kept only for one that still holds what was built.
    files = {
        path: [stamp if (stamp := stamp_of(path)) and hash_file(path) == digest else [], digest]
        for path, digest in _files(checkout, manifest).items()
    }
    times = {str(path): time for path, time in binaries.items()}
    with suppress(OSError):
        write_if_changed(
            _record_of(checkout), json.dumps({"binaries": times, "files": files, "globs": _globs(checkout, manifest)})
        )


def _rebuild_command(checkout: Checkout) -> str:
    words = ["hipext", "rebuild", str(checkout.root)]
    for name, item in keys_of(Settings).items():
        if (value := getattr(checkout.settings, item.name)) != item.default and name not in _NOT_FOR_A_REBUILD:
            words.append(f"--{name}" if value is True else f"--{name}={value}")
    return shlex.join(words)


def add_stale_check(wheel: Path, checkout: Checkout, manifest: Manifest, binaries: Mapping[str, Path]) -> None:
    """To setuptools' wheel, before it is repacked. `binaries` is empty for a wheel that holds them."""
    reinstall = f"uv sync --reinstall-package {shlex.quote(checkout.name)}"
    paths = {name: str(path) for name, path in binaries.items()}
    facts = {
        "root": str(checkout.root),
        "record": str(_record_of(checkout)),
        "binaries": paths or {record.name: "" for record in manifest.extensions},
        "files": _files(checkout, manifest),
        "globs": _globs(checkout, manifest),
        "build": str(checkout.root / "build") + os.sep,
        "command": _rebuild_command(checkout) if binaries else reinstall,
    }
    module = f"__editable___{wheel.name.partition('-')[0].replace('.', '_')}_hipext"
    source = Path(stale_check.__file__).read_text(encoding="utf-8").replace('Any]" = {}', f'Any]" = {facts!a}', 1)
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr(f"{module}.py", source)
        archive.writestr(f"{module}.pth", f"import {module}; {module}.install()\n")
