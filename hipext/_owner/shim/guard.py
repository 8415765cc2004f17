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
_VARIABLES = ("PIP_CONSTRAINT", "UV_CONSTRAINT")


def with_guard(environ: Mapping[str, str], *, forbids: bool = False) -> dict[str, str]:
    """`forbids` is for an installer that would not see the installed ones, and could fetch their namesakes."""
    pins = []
    for name in ("torch", *COMPANIONS):
        with suppress(metadata.PackageNotFoundError):
            version = metadata.version(name)
            pins.append(f"{name}=={'0+is.kept.by.hipext' if forbids else version}\n")
    others = without_guard(environ)
    if not pins:
        return others
    with opened("constraints", pins) as folder:
        write_if_changed(file := Path(folder, _FILE_NAME), "".join(pins))
    return others | {name: " ".join([*others.get(name, "").split(), file.as_uri()]) for name in _VARIABLES}


def without_guard(environ: Mapping[str, str]) -> dict[str, str]:
    others = dict(environ)
    for name in (name for name in _VARIABLES if _FILE_NAME in environ.get(name, "")):
        if files := [file for file in others.pop(name).split() if os.path.basename(file) != _FILE_NAME]:
            others[name] = " ".join(files)
    return others
