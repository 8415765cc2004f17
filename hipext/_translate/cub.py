"""CUB. hipify knows some of its names, and hipCUB's default warp is the whole wave."""

import re
from collections.abc import Iterator

from hipext._sources.text import Text, arguments
from hipext._translate.edits import Context, Edit

# torch has a namespace `at::cuda::cub` of its own.
_NAMESPACE = re.compile(r"(?P<outer>\w::\s*)?\bcub(?=\s*::)|(?:\bnamespace\s+(?:\w+\s*=\s*)?(?:::)?)(?P<named>cub)\s*;")
# The template arguments before the warp's size, and the default of the last where it has one.
_WARP_CLASSES = {
    "WarpReduce": (1, ""),
    "WarpScan": (1, ""),
    "WarpExchange": (2, ""),
    "WarpMergeSort": (2, ""),
    "WarpLoad": (3, "hipcub::WARP_LOAD_DIRECT"),
    "WarpStore": (3, "hipcub::WARP_STORE_DIRECT"),
}
_WARP_CLASS = re.compile(rf"(?P<scope>\b(?:hip)?cub\s*::\s*|(?<![\w:]))({'|'.join(_WARP_CLASSES)})\s*<")
_LANE_FACTS = {
    "LaneId": "lane_id",
    "WarpId": "warp_id",
    **{f"LaneMask{kind}": f"lanemask_{kind.lower()}" for kind in ("Lt", "Le", "Gt", "Ge")},
}
_LANE_FACT = re.compile(rf"\b(?:hip)?cub::({'|'.join(_LANE_FACTS)})\b")


def rewrite_cub_warps(text: Text, context: Context) -> Iterator[Edit]:
    code = text.code
    if not context.has_compat or not re.search(r"cub\b|CUB_PTX", code):
        return
    is_opened = re.search(r"\busing\s+namespace\s+(hip)?cub\s*;", code)
    for found in _WARP_CLASS.finditer(code):
        if found["scope"] or (is_opened and found[2] not in context.own_names):
            count, default = _WARP_CLASSES[found[2]]
            given = arguments(code, found.end() - 1)
            missing = {count: [], count - 1: [default] if default else None}.get(len(given))
            if missing is not None:
                end = given[-1][1]
                yield Edit(end, end, "".join(f", {word}" for word in [*missing, "HIPEXT_CUB_WARP_SIZE"]))
    for found in _LANE_FACT.finditer(code):
        yield Edit(*found.span(), f"__hipext_{_LANE_FACTS[found[1]]}")
    if "CUB_PTX_WARP_THREADS" not in context.own_names:
        for found in re.finditer(r"\bCUB_PTX_WARP_THREADS\b", code):
            yield Edit(*found.span(), "HIPEXT_CUB_WARP_SIZE")


def rewrite_cub_namespace(text: Text, context: Context) -> Iterator[Edit]:
    if "cub" in context.own_names or "cub" not in text.code:
        return
    for found in _NAMESPACE.finditer(text.code):
        start = found.start("named") if found["named"] else found.end() - len("cub")
        yield Edit(start, start + len("cub"), "cub" if found["outer"] else "hipcub")
