"""torch's builder as it was imported, before hipext or a package changed it."""

import sys
from typing import Any

BUILDER = "torch.utils.cpp_extension"
_originals: dict[str, Any] = {}


def remember(module: Any) -> None:
    _originals.update({name: value[:] if type(value) is list else value for name, value in vars(module).items()})


def original(name: str) -> Any:
    if name not in _originals:  # Newer releases finish `BuildExtension` on first use, and then store it.
        _originals[name] = _originals["__getattr__"](name)
        vars(sys.modules[BUILDER]).pop(name, None)
    return _originals[name]


def _edits(name: str) -> list[str]:
    if name not in _originals:
        return []
    before, now = _originals[name], getattr(sys.modules[BUILDER], name)
    removed = [flag for flag in before if flag not in now and flag.startswith("-D")]
    return [f"-U{flag[2:].partition('=')[0]}" for flag in removed] + [flag for flag in now if flag not in before]


def edited_flags(*, knows_rocm: bool) -> tuple[list[str], list[str]]:
    """For host and for device files. Packages edit torch's own lists of flags, mostly to get half's operators back."""
    if not sys.modules["torch"].version.hip:
        return [], _edits("COMMON_NVCC_FLAGS")
    for_both = _edits("COMMON_HIP_FLAGS")
    return for_both, for_both + _edits("COMMON_HIPCC_FLAGS") + ([] if knows_rocm else _edits("COMMON_NVCC_FLAGS"))
