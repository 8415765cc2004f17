"""Copies that stand in a state dict for a buffer, so that a write into one is a write into the buffer."""

import weakref
from collections.abc import Iterable
from typing import Any

from torch import Tensor

_ALWAYS_WRITTEN = -1


class LentCopies:
    """Keeps a copy for as long as its borrower does, and longer only if it was written."""

    def __init__(self, written: Iterable[Tensor] = ()) -> None:
        self._versions = dict.fromkeys(written, _ALWAYS_WRITTEN)

    def __reduce__(self) -> tuple[Any, ...]:
        """Nobody has borrowed from a copy of the layer."""
        return LentCopies, (self.written(),)

    def lend(self, copy: Tensor) -> Tensor:
        lent = copy.detach()  # It shares the version counter.
        self._versions[copy] = copy._version
        weakref.finalize(lent, self._forget_unless_written, copy)
        return lent

    def written(self) -> list[Tensor]:
        return [copy for copy, version in list(self._versions.items()) if copy._version != version]

    def clear(self) -> None:
        self._versions.clear()

    def _forget_unless_written(self, copy: Tensor) -> None:
        if self._versions.get(copy) == copy._version:
            del self._versions[copy]
