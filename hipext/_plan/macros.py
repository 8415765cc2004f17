"""The macros that tell every source what was built."""

import os
import re
from collections.abc import Iterable

from hipext._archs.target import Release, Target
from hipext._config.model import Strings


def _macro(*words: str) -> str:
    return re.sub(r"\W", "_", "_".join(["HIPEXT", *words]), flags=re.ASCII).upper()


def file_macro(source: str) -> str:
    return _macro("BUILT", os.path.basename(source)) + "=1"


def extension_macros(
    backend: str, targets: Iterable[Target], stable_abi: Release | None, abi3: Release | None
) -> Strings:
    names = {name for target in targets for name in (target.compiler_name, *target.capabilities)}
    macros = [f"{_macro(backend)}=1", *(f"{_macro('HAS', name)}=1" for name in sorted(names))]
    if stable_abi:
        major, minor = stable_abi
        macros.append(f"TORCH_TARGET_VERSION={major << 56 | minor << 48:#018x}")
        macros += {"cuda": ["USE_CUDA=1"], "rocm": ["USE_ROCM=1"], "cpu": []}[backend]
    if abi3:
        major, minor = abi3
        macros.append(f"Py_LIMITED_API={major << 24 | minor << 16:#010x}")
    return tuple(macros)
