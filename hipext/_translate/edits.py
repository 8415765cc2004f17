"""What a rewrite is given, and what it gives."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hipext._sources.text import Text

CUDA_SUFFIXES = (".cu", ".cuh")


@dataclass(frozen=True)
class Context:
    """All that the translation of a file depends on, besides its text and torch."""

    suffix: str
    own_includes: tuple[str, ...] = ()
    """The names in its `#include` lines that are the project's own files."""
    own_names: tuple[str, ...] = ()
    """Names that a rewrite would touch, and that the project defines itself."""
    opened: tuple[str, ...] = ()
    """Those of `profile.OPENINGS` that some file has."""
    declared_templates: tuple[str, ...] = ()
    """Function templates that one file declares and another defines as `static`."""
    has_compat: bool = True
    """Whether rocm_compat.h's names are there, which HIPEXT_NO_COMPAT prevents."""
    has_profile: bool = False
    """Whether an extension of the `cuda` dialect reads it."""
    has_libhipcxx: bool = False
    uses_cub: bool = False


class Edit(NamedTuple):
    start: int
    end: int
    text: str
    """With as many line ends as what it replaces."""
    is_final: bool = True
    """hipify does not see it."""


Rewrite = Callable[[Text, Context], Iterator[Edit]]


def kept(found: re.Match[str]) -> Edit:
    """Hides it from hipify."""
    return Edit(*found.span(), found[0])
