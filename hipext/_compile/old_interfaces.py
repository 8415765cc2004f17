"""What torch and CUDA have removed, for a package whose owner cannot edit it, where there is no copy to mend."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hipext._compile.inputs import Inputs, reached_files
from hipext._translate.edits import Context
from hipext._translate.old_torch import mend_dispatch_on_type
from hipext._translate.text import Text

_DISPATCH, _CUB = "hipext/compat/old_dispatch.h", "hipext/compat/old_cub.h"
_CUB_OPERATOR = re.compile(r"\bcub\s*::\s*(Sum|Max|Min|Equality|Inequality|Difference|Division)\b")


def _headers_for(path: str) -> Iterator[str]:
    text = Path(path).read_bytes().decode("latin-1")
    if "AT_DISPATCH_" in text and any(mend_dispatch_on_type(Text(text), Context(""))):
        yield _DISPATCH
    if _CUB_OPERATOR.search(text):
        yield _CUB


def with_old_interfaces(inputs: Sequence[Inputs]) -> list[Inputs]:
    files_needing: dict[str, set[str]] = defaultdict(set)
    for path in reached_files(inputs):
        for header in _headers_for(path):
            files_needing[header].add(path)

    def mended(one: Inputs) -> Inputs:
        candidates = (_DISPATCH, _CUB) if one.unit.language == "device" else (_DISPATCH,)
        needed = [header for header in candidates if not files_needing[header].isdisjoint(one.closure.files)]
        if not needed:
            return one
        return replace(one, headers=replace(one.headers, forced_includes=(*one.headers.forced_includes, *needed)))

    return list(map(mended, inputs))
