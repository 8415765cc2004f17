"""What hipext tells the user. It all goes to stderr, so that stdout can hold JSON."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from hipext._errors import FULL_DISK, HipextError, is_full_disk

_quiet = ContextVar("quiet", default=False)
_listeners: list[Callable[[str], None]] = []
_notice_listeners: list[Callable[[str], None]] = []


def copy_lines_to(listener: Callable[[str], None]) -> None:
    _listeners.append(listener)


def copy_notices_to(listener: Callable[[str], None]) -> None:
    _notice_listeners.append(listener)


def _tell(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
    for listener in _listeners:
        listener(line)


def say(message: str) -> None:
    if not _quiet.get():
        _tell(f"hipext: {message}")


def notice(message: str) -> None:
    _tell(line := f"hipext: notice: {message}")
    for listener in _notice_listeners:
        listener(line)


def error_text(failure: Exception) -> str:
    return f"hipext: error: {failure}\n{FULL_DISK}" if is_full_disk(failure) else f"hipext: error: {failure}"


def error(failure: Exception) -> None:
    sys.stdout.flush()
    print(error_text(failure), file=sys.stderr, flush=True)


@contextmanager
def quiet(enabled: bool = True) -> Iterator[None]:
    """Keep only notices and errors."""
    token = _quiet.set(enabled)
    try:
        yield
    finally:
        _quiet.reset(token)


@contextmanager
def short_errors() -> Iterator[None]:
    """End the process on an expected failure, with its message and no traceback."""
    try:
        yield
    except (HipextError, OSError) as failure:
        error(failure)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
