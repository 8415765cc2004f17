"""Inline PTX, and the headers of CUDA's that are written on top of it."""

from hipext._sources.text import Text
from hipext._translate.edits import Rewrite

REWRITES: tuple[Rewrite, ...] = ()
HEADERS: dict[str, str] = {}
"""For a pattern of CUDA's headers, the one of hipext's that takes their place."""


def needs_ptx_header(text: Text) -> bool:
    """Whether a device file that reads this one gets `<hipext/ptx.h>` before it."""
    return False
