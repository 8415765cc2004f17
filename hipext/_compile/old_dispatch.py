"""`AT_DISPATCH…(tensor.type(), …)` where there is no copy to mend, in a package whose owner cannot edit it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hipext._compile.inputs import Inputs, reached_files
from hipext._translate.edits import Context
from hipext._translate.old_torch import mend_dispatch_on_type
from hipext._translate.text import Text


def _dispatches_on_type(path: str) -> bool:
    text = Path(path).read_bytes().decode("latin-1")
    return "AT_DISPATCH_" in text and any(mend_dispatch_on_type(Text(text), Context("")))


def with_old_dispatch(inputs: Sequence[Inputs]) -> list[Inputs]:
    old = set(filter(_dispatches_on_type, reached_files(inputs)))

    def mended(one: Inputs) -> Inputs:
        forced = (*one.headers.forced_includes, "hipext/compat/old_dispatch.h")
        return replace(one, headers=replace(one.headers, forced_includes=forced))

    return [mended(one) if old and not old.isdisjoint(one.closure.files) else one for one in inputs]
