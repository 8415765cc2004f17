"""Answers that are slow to get and stay true, kept in the user's cache folder."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from platformdirs import user_cache_path

from hipext import __version__
from hipext._errors import HipextError
from hipext._host.files import digest_of, load_checked, save_checked

T = TypeVar("T")


def is_writable(folder: Path) -> bool:
    """Whether the folder can be made, or written to."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def cache_folder() -> Path:
    # A container's user may have neither HOME nor an entry in the password file.
    has_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~") != "~"
    if has_home and is_writable(usual := user_cache_path("hipext")):
        return usual
    spare = Path(tempfile.gettempdir(), f"hipext-{os.getuid()}")
    spare.mkdir(mode=0o700, exist_ok=True)
    # Code is loaded from here, and anyone can make a folder of this name first.
    if spare.lstat().st_uid != os.getuid():
        raise HipextError(f"no cache folder is writable, and {spare} belongs to another user. Set XDG_CACHE_HOME.")
    return spare


def remembered(topic: str, key: object, compute: Callable[[], T]) -> T:
    """`compute()` returns JSON data. A failure is not remembered, and a damaged entry is made again."""
    path = cache_folder() / topic / digest_of(__version__, key)[:32]
    if (value := load_checked(path)) is None:
        value = compute()
        with suppress(OSError):
            save_checked(path, value)
    return cast(T, value)
