"""hipext's own headers, in a place that outlasts the temporary environment of an isolated build.

Logged commands and an editor need them afterwards, and a precompiled header holds on to the very files that it read.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from hipext._cache import opened
from hipext._compile.toolchain import INCLUDE
from hipext._system.files import digest_of, write_if_changed


@cache
def _contents() -> dict[str, bytes]:
    return {str(path.relative_to(INCLUDE)): path.read_bytes() for path in sorted(INCLUDE.rglob("*")) if path.is_file()}


@cache
def own_headers_digest() -> str:
    return digest_of(_contents())


@contextmanager
def own_headers() -> Iterator[Path]:
    with opened("own-headers", own_headers_digest()) as folder:
        for name, content in _contents().items():  # Each time, since a damaged one would be compiled.
            write_if_changed(folder / name, content)
        yield folder
