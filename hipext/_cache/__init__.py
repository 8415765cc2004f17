"""The user's cache folder, and the ways to keep something in it. A key is JSON data, and is stored only as a digest."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar, cast

from hipext import __version__
from hipext._cache.entries import entry, entry_path, hold_until_exit, holding
from hipext._errors import HipextError
from hipext._system.files import is_writable, load_checked, save_checked

T = TypeVar("T")
_CONTENTS = "contents"


def cache_folder() -> Path:
    # A warm `load` with a folder of its own needs neither.
    import tempfile

    from platformdirs import user_cache_path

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


@contextmanager
def made(kind: str, key: object, fill: Callable[[Path], None]) -> Iterator[Path]:
    """A held folder that never changes. If it is missing, `fill` gets an empty one, which is then renamed."""

    def fill_contents(folder: Path) -> None:
        (folder / _CONTENTS).mkdir()
        fill(folder / _CONTENTS)

    with entry(cache_folder(), kind, key, fill_contents) as folder:
        yield folder / _CONTENTS


@contextmanager
def opened(kind: str, key: object) -> Iterator[Path]:
    """A held folder that starts empty, and that several processes may write into at once."""
    with entry(cache_folder(), kind, key) as folder:
        (folder / _CONTENTS).mkdir(exist_ok=True)
        yield folder / _CONTENTS


def opened_until_exit(kind: str, key: object) -> Path:
    with opened(kind, key) as contents:
        hold_until_exit(contents.parent)
        return contents


def remembered(kind: str, key: object, compute: Callable[[], T]) -> T:
    """`compute()` returns JSON data. A failure is not remembered, and a damaged answer is computed again."""
    place, key = cache_folder(), [__version__, key]
    with suppress(OSError), holding(folder := entry_path(place, kind, key)) as exists:
        if exists and (known := load_checked(folder / "answer")) is not None:
            return cast(T, known)
    value = compute()
    with suppress(OSError), entry(place, kind, key) as folder:
        save_checked(folder / "answer", value)
    return value


def prune_cache(limit: int) -> None:
    from hipext._cache.pruning import prune  # Most processes that use the cache add nothing to it.

    prune(cache_folder(), limit)
