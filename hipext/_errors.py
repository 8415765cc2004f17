"""The one family of expected failures."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class HipextError(RuntimeError):
    """A failure that the user can mend. Its text names the cause and the cure."""


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Start the message of any expected failure with the key, variable or file at fault."""
    try:
        yield
    except HipextError as error:
        raise HipextError(f"{place}: {error}") from None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no choice is close."""
    from difflib import get_close_matches

    close = get_close_matches(word, list(choices), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""
