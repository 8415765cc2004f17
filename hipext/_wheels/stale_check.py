"""Written by hipext into an install from a folder: importing an extension warns if its sources have changed.

Python runs this at start-up, so it does nothing until one of the extensions is imported.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_INSTALL: "dict[str, Any]" = {}


def _added(globs: dict[str, list[str]]) -> list[str]:
    import glob

    matches = ((path, known) for pattern, known in globs.items() for path in glob.glob(pattern, recursive=True))
    return [path for path, known in matches if path not in known and not path.startswith(_INSTALL["build"])]


def _changed(binary: str) -> list[str]:
    import hashlib
    import json
    import os

    def differs(path: str, stamp: list[int], digest: str) -> bool:
        status = os.stat(path)
        if [status.st_size, status.st_mtime_ns, status.st_ctime_ns] == stamp:
            return False
        with open(path, "rb") as stream:
            return hashlib.sha256(stream.read()).hexdigest() != digest

    if not binary:  # It is a copy, and the project may be gone.
        edited = [
            path for path, digest in _INSTALL["files"].items() if os.path.isfile(path) and differs(path, [], digest)
        ]
        return edited + _added(_INSTALL["globs"])
    built = os.stat(binary).st_mtime_ns
    try:
        with open(_INSTALL["record"], "rb") as stream:
            record = json.load(stream)
        if record["binaries"][binary] == built:
            files = record["files"].items()
            edited = [path for path, known in files if not os.path.isfile(path) or differs(path, *known)]
            return edited + _added(record["globs"])
    except (OSError, ValueError, LookupError):
        pass
    # The record is gone with its build folder, or is of another build.
    return [path for path in _INSTALL["files"] if os.path.isfile(path) and os.stat(path).st_mtime_ns > built]


class _Finder:
    """It finds nothing. It only gets to see which modules are imported."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name not in _INSTALL["binaries"]:
            return
        import os
        import warnings

        binary = _INSTALL["binaries"].pop(name)
        if (not binary or os.path.isfile(binary)) and (changed := _changed(binary)):
            first = os.path.relpath(changed[0], _INSTALL["root"])
            others = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
            message = f"{name} is out of date: {first}{others} changed after it was built. Run: {_INSTALL['command']}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def install() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
