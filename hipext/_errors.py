"""The one family of expected failures."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

FULL_DISK = "The disk is full. Free some space, or move the build with build-dir, TMPDIR and XDG_CACHE_HOME."
SAYS_FULL_DISK = "No space left|Disk quota"
"""A pattern for the output of another program."""


Obstacle = Literal["your set-up", "the package", "a limit of hipext", "the package, or a limit of hipext"]


class Diagnosis(NamedTuple):
    """A failure in brief, for someone who reads no C++."""

    obstacle: Obstacle
    reason: str
    cure: str


class HipextError(RuntimeError):
    """A failure that the user can put right. Its text names the cause and the cure."""

    def __init__(self, message: str, diagnosis: Diagnosis | None = None) -> None:
        super().__init__(message)
        self.diagnosis = diagnosis


def diagnosed(obstacle: Obstacle, reason: str, cure: str) -> HipextError:
    return HipextError(f"{reason} {cure}", Diagnosis(obstacle, reason, cure))


def diagnosis_of(error: HipextError, obstacle: Obstacle = "your set-up") -> Diagnosis:
    """A message without one is its own reason."""
    return error.diagnosis or Diagnosis(obstacle, " ".join(str(error).split()), "")


def is_full_disk(error: BaseException | None) -> bool:
    """Also where another error was raised over it."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return error is not None and is_full_disk(error.__context__)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Start the message of any expected failure with the key, variable or file at fault."""
    try:
        yield
    except HipextError as error:
        raise HipextError(f"{place}: {error}", error.diagnosis) from None


def without_passwords(text: str) -> str:
    """A URL's user name may be a token, and its query may hold one. One that was taken for a path has lost a slash."""
    import re

    text = re.sub(r"(?:(?<=://)|(?<=http:/)|(?<=https:/))(?!git@)[^/\s]+@", "****@", text)
    return re.sub(r"(\bhttps?://[^\s?]+\?)[^\s#'\"`)]+", r"\1****", text)


@contextmanager
def hiding_passwords() -> Iterator[None]:
    try:
        yield
    except HipextError as error:
        error.args = (without_passwords(str(error)),)
        raise


def quoted(value: object) -> str:
    """As `repr`, and short whatever the value."""
    from reprlib import Repr

    short = Repr()
    short.maxstring = short.maxother = 200
    return short.repr(value)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no choice is close."""
    from difflib import get_close_matches

    close = get_close_matches(word[:200], list(choices), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""
