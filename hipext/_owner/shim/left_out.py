"""The device sources that a package holds, and its build has not taken."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from hipext._sources.tree import Tree

DEVICE_SUFFIXES = (".cu", ".hip")
_NO_PART_OF_IT = re.compile(
    r"(unit_?)?test(s|ing)?|_?conformance|examples?|samples?|demos?|bench(marks?)?|docs?|tools"
    r"|(third|3rd)[_-]?party|extern(als?)?",
    re.IGNORECASE,
)
_VENDOR = re.compile(r"[_-]?(cuda|hip|rocm)")


def _is_its_own(path: Path, root: Path) -> bool:
    folders = [folder for folder in path.parents if root in folder.parents]
    is_of_another_project = any((one / name).exists() for one in folders for name in ("setup.py", "pyproject.toml"))
    return not is_of_another_project and not any(_NO_PART_OF_IT.fullmatch(folder.name) for folder in folders)


def _for_any_vendor(path: str) -> str:
    return os.path.normpath(_VENDOR.sub("", os.path.splitext(path)[0]))


def left_out(tree: Tree, taken: Collection[str] = ()) -> list[str]:
    """A file is not missed if its twin for the other vendor was taken."""
    twins = {_for_any_vendor(path) for path in taken if path.endswith(DEVICE_SUFFIXES)}
    sources = tree.walk(str(tree.root), DEVICE_SUFFIXES, deep=True)
    missed = (path for path in sources if _for_any_vendor(path) not in twins and _is_its_own(Path(path), tree.root))
    return list(map(tree.name_of, missed))


def named(sources: list[str]) -> str:
    return sources[0] if len(sources) == 1 else f"{len(sources)} GPU sources, such as {sources[0]}"
