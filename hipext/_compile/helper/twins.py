"""Compiles of one build that differ only in what they tell the preprocessor, and get the same text from it."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hipext._cache.entries import turn
from hipext._compile.helper.files import TWINS
from hipext._plan.options import parse_command
from hipext._system.files import digest_of

_SPENT = ("-D", "-U", "-I", "-isystem", "-iquote", "-include")


@contextmanager
def twin_of(command: Sequence[str], output: str, text: str) -> Iterator[Path]:
    """Where the first of them leaves its object. The others wait here until it has."""
    words = [token for option in parse_command(command) if option.flag not in _SPENT for token in option.tokens]
    flags = [word for word in words if word not in (output, f"{output}.d")]
    folder = Path(TWINS, digest_of(flags, hashlib.sha256(Path(text).read_bytes()).hexdigest()))
    folder.mkdir(parents=True, exist_ok=True)
    with turn(folder):
        yield folder / "object"
