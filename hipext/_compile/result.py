"""What a compile gives."""

from dataclasses import dataclass, field
from pathlib import Path

from hipext._plan.model import Plan
from hipext._system.fingerprints import Fingerprint

EDITED = Fingerprint("edited during the build")


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    """With the generated sources in it."""
    binaries: dict[str, Path]
    read: dict[str, Fingerprint]
    """The files that went in, by their absolute paths, and the paths at which a new file would change the result."""
    generated: frozenset[str]
    """Those among them that a generator has written into the project."""
    outputs: dict[str, str] = field(default_factory=dict)
    """The digests of what the generators have written into `{out}`."""
