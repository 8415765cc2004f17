"""Written by hipext into an editable install: importing an extension warns if its sources have changed.

Python runs this at start-up, so it does nothing until one of the extensions is imported.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_INSTALL: "dict[str, Any]" = {}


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

    built = os.stat(binary).st_mtime_ns
    try:
        with open(_INSTALL["record"], "rb") as stream:
            record = json.load(stream)
        if record["binaries"][binary] == built:
            return [
                path for path, known in record["files"].items() if not os.path.isfile(path) or differs(path, *known)
            ]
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
        if os.path.isfile(binary) and (changed := _changed(binary)):
            first = os.path.relpath(changed[0], _INSTALL["root"])
            others = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
            message = f"{name} is out of date: {first}{others} changed after it was built. Run: {_INSTALL['command']}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def install() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
