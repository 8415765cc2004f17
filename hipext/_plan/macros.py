"""The macros that tell every source what was built."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from hipext._archs.target import Release, Target, join, join_some
from hipext._config.model import Strings
from hipext._plan.model import OUT


def _macro(*words: str) -> str:
    return re.sub(r"\W", "_", "_".join(["HIPEXT", *words]), flags=re.ASCII).upper()


def _built(source: str, folders: int) -> str:
    return _macro("BUILT", *source.removeprefix(f"{OUT}/").split("/")[-1 - folders :])


def _folders_that_tell_apart(sources: Sequence[str]) -> int:
    """The fewest that give each source a macro of its own, or 0 if no number does."""
    deepest = max(source.count("/") for source in sources)
    for folders in range(deepest + 1):
        if len({_built(source, folders) for source in sources}) == len(sources):
            return folders
    return 0


def file_macros(sources: Iterable[str]) -> tuple[dict[str, Strings], list[str]]:
    """Each file's macros, and a notice for each macro that several files share.

    Files of one name also get a macro each, with as many of their folders in it as tell them apart.
    """
    sharing: dict[str, list[str]] = defaultdict(list)
    for source in sources:
        sharing[_built(source, 0)].append(source)
    macros, notices = {}, []
    for shared, group in sharing.items():
        depth = _folders_that_tell_apart(group)
        for source in group:
            macros[source] = tuple(f"{name}=1" for name in dict.fromkeys([shared, _built(source, depth)]))
        if len(group) > 1:
            own = join(_built(source, depth) for source in group[:3])
            cure = f"Each also has its own, such as {own}" if depth else "Rename one to tell them apart"
            notices.append(f"{shared} is defined if any of {join_some(group, 3)} is built. {cure}")
    return macros, notices


def extension_macros(
    backend: str, targets: Iterable[Target], stable_abi: Release | None, abi3: Release | None
) -> Strings:
    names = {name for target in targets for name in (target.compiler_name, *target.capabilities)}
    macros = [f"{_macro(backend)}=1", *(f"{_macro('HAS', name)}=1" for name in sorted(names))]
    if stable_abi:
        major, minor = stable_abi
        macros.append(f"TORCH_TARGET_VERSION={major << 56 | minor << 48:#018x}")
        if backend != "cpu":
            macros.append(f"USE_{backend.upper()}=1")
    if abi3:
        major, minor = abi3
        macros.append(f"Py_LIMITED_API={major << 24 | minor << 16:#010x}")
    return tuple(macros)
