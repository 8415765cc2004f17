"""Faults in hipext's own code. They surface in a package's script, which may catch them or be blamed for them."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from hipext import _console as console
from hipext._errors import Diagnosis, HipextError, without_passwords

# These only do what hipext asks. setuptools and torch also do what the package asks, and call its code.
_LIBRARIES = sys.stdlib_module_names - {"distutils"} | {
    *("backports", "elftools", "filelock", "mousebender", "ninja", "packaging", "platformdirs", "pyproject_hooks"),
    *("requests", "tomli", "urllib3"),
}
reported: dict[BaseException, str] = {}
"""The crashes of this process, each with its message."""


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_crash(error: BaseException) -> bool:
    """The innermost frame outside the libraries decides. One with `__tracebackhide__` only passes a call on."""
    if isinstance(error, HipextError | OSError) or not isinstance(error, Exception):
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if _package_of(frame) not in _LIBRARIES]
    if not frames:
        return False
    return _package_of(frames[-1]) == "hipext" and "__tracebackhide__" not in frames[-1].f_code.co_varnames


def report(error: BaseException) -> bool:
    """Whether it is a crash of hipext's. If so, the user is told once, also through `hipext install`."""
    if not _is_crash(error):
        return False
    if error not in reported:
        from hipext._owner.shim import events

        place = traceback.extract_tb(error.__traceback__)[-1]
        reported[error] = without_passwords(
            f"hipext has crashed, which is its own fault and not the package's. Please report it, with the output of "
            f"`hipext doctor`.\n{type(error).__name__}: {error} (at {place.filename}:{place.lineno})"
        )
        reason = f"hipext has crashed: {type(error).__name__} at {place.filename}:{place.lineno}."
        diagnosis = Diagnosis("a limit of hipext", reason, "Please report it, with the output of `hipext doctor`.")
        events.send_failure(failure := HipextError(reported[error], diagnosis))
        console.error(failure)
    return True


@contextmanager
def reporting() -> Iterator[None]:
    """Around what a package calls, before it can catch the exception."""
    try:
        yield
    except Exception as error:
        report(error)
        raise
