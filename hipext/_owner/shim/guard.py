"""Constraints that keep torch where an installer runs without hipext."""

import os
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from hipext._cache import opened
from hipext._owner.installer.companions import COMPANIONS
from hipext._system.files import write_if_changed

_FILE_NAME = "hipext-keeps-torch.txt"


def with_guard(environ: Mapping[str, str], variable: str) -> dict[str, str]:
    """`variable` lists files of constraints."""
    pins = []
    for name in ("torch", *COMPANIONS):
        with suppress(metadata.PackageNotFoundError):
            pins.append(f"{name}=={metadata.version(name)}\n")
    if not pins:
        return dict(environ)
    with opened("constraints", pins) as folder:
        write_if_changed(file := Path(folder, _FILE_NAME), "".join(pins))
    return {**environ, variable: " ".join([*without_guard(environ).get(variable, "").split(), file.as_uri()])}


def without_guard(environ: Mapping[str, str]) -> dict[str, str]:
    others = dict(environ)
    if files := [file for file in others.pop("UV_CONSTRAINT", "").split() if os.path.basename(file) != _FILE_NAME]:
        others["UV_CONSTRAINT"] = " ".join(files)
    return others
