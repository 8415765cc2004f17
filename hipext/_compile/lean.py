"""`lean-headers`: which parts of torch a device file names, and so needs beside the lean header."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from hipext._sources.includes import Closure
from hipext._sources.text import Text

LEAN_HEADERS = ("torch/extension.h", "torch/all.h", "torch/torch.h")
# The lean header cannot be mixed with these.
_WHOLE_HEADERS = ("torch/types.h", "torch/script.h", "torch/python.h", "torch/autograd.h")
# `torch::tensor` and the factories' `requires_grad` belong to autograd: ATen's functions of those names differ.
_NEEDS_ALL = re.compile(
    r"\btorch\s*::\s*(nn|autograd|jit|optim|data|fft|special|linalg|nested|cuda|tensor|save|load|python)\b"
    r"|\b(py|pybind11)\s*::|\bPYBIND11_|\bPyObject\b|\brequires_grad\s*\(\s*[^\s)]"
)
# Not a member's name. Any other may be an operator: qualified, found by its arguments, or passed to a macro.
_FREE_NAME = re.compile(r"(?<![\w.])(?<!->)[a-z_]\w*")
_VARIANT = re.compile(r"(_symint)?(_outf?|_)?(_symint)?$")
_BY_NAME = {
    r"\b(torch|at)\s*::\s*\w*\s*##": "ATen/Functions.h",  # The name is pasted together, so it could be any.
    r"TORCH_LIBRARY|\btorch\s*::\s*(Library|RegisterOperators)": "torch/library.h",
    r"\bparallel_(for|reduce)\b|\bget_num_threads\b": "ATen/Parallel.h",
    r"::\s*indexing\b": "ATen/TensorIndexing.h",
    r"\b(NoGradGuard|AutoGradMode|GradMode)\b": "ATen/core/grad_mode.h",
    r"\bInferenceMode\b": "c10/core/InferenceMode.h",
    r"\bglobalContext\b|\bmanual_seed\b": "ATen/Context.h",
    r"\bacc_type\b": "ATen/AccumulateType.h",
    r"\bopmath_type\b": "ATen/OpMathType.h",
    r"\bTORCH_VERSION": "torch/version.h",
    r"\bc10\s*::\s*irange\b": "c10/util/irange.h",
}


class LeanReader:
    def __init__(self, folders: Sequence[str]) -> None:
        self._operators = list(filter(Path.is_dir, (Path(folder, "ATen", "ops") for folder in folders)))
        self._named_in = cache(lambda path: Text.read(path).without_comments)
        self._header_of = cache(self._find)

    def _find(self, function: str) -> str | None:
        for name in (function, _VARIANT.sub("", function, count=1)):
            if any((folder / f"{name}.h").is_file() for folder in self._operators):
                return f"ATen/ops/{name}.h"
        return None

    def _headers_of(self, functions: Iterable[str]) -> set[str]:
        return set(filter(None, map(self._header_of, set(functions))))

    def headers_for(self, closure: Closure, flags: Iterable[str]) -> tuple[str, ...] | None:
        """`None` for a file that includes no heavy header, or needs the whole of it."""
        if closure.external.isdisjoint(LEAN_HEADERS) or not closure.external.isdisjoint(_WHOLE_HEADERS):
            return None
        text = "\n".join([*flags, *map(self._named_in, closure.files)])
        if _NEEDS_ALL.search(text):
            return None
        headers = self._headers_of(_FREE_NAME.findall(text))
        headers.update(header for pattern, header in _BY_NAME.items() if re.search(pattern, text))
        return tuple(sorted(headers))
