"""The merged wheel's name. It has no label, and its tags promise only what every build can keep."""

import re
from collections.abc import Callable, Sequence

from packaging.version import Version

from hipext._errors import HipextError
from hipext._wheels.labels import build_tag, label_in
from hipext._wheels.merge.part import Part
from hipext._wheels.name_check import promised_glibc
from hipext._wheels.repack import WheelName


def _shared(parts: Sequence[Part], what: str, value_of: Callable[[Part], object], cure: str = "") -> None:
    first = parts[0]
    for part in parts:
        if value_of(part) != value_of(first):
            raise HipextError(
                f"{first} and {part} differ in {what}: {value_of(first) or 'none'} and {value_of(part) or 'none'}. "
                + (cure or "Merge only builds of one release.")
            )


def _own_version(part: Part) -> Version:
    version = part.name.version
    if label := label_in(version):
        version = version.removesuffix(label)[:-1]
    return Version(version)


def _own_build(part: Part) -> str:
    tag = build_tag(part.manifest.label)
    return "" if part.name.build == tag else part.name.build.removesuffix(f".{tag[1:]}")


def _python_tags(part: Part) -> str:
    return part.name.tags.rpartition("-")[0]


def _python_of(part: Part) -> int:
    """The minor version. Under abi3, that is the oldest."""
    return min(map(int, re.findall(r"cp3(\d+)", _python_tags(part).partition("-")[0])), default=0)


def _merged_python(parts: Sequence[Part]) -> str:
    """An abi3 build also serves a wheel for one Python."""
    exact = [part for part in parts if not _python_tags(part).endswith("-abi3")]
    newest = max(parts, key=_python_of)
    if not exact:
        return _python_tags(newest)
    is_free_threaded = _python_tags(exact[0]).endswith("t")
    unserved = [part for part in parts if is_free_threaded or _python_of(part) > _python_of(exact[0])]
    _shared(exact + unserved, "their Python", _python_tags, "Merge each Python's wheels on their own.")
    return _python_tags(exact[0])


def _platforms(part: Part) -> str:
    return part.name.tags.rpartition("-")[2]


def _machine(part: Part) -> str:
    """With the C library, unless that is glibc."""
    return re.sub(r"^(linux|manylinux(_\d+_\d+|\d+))_", "", _platforms(part).partition(".")[0])


def _merged_platform(parts: Sequence[Part]) -> str:
    _shared(parts, "their platform", _machine, "Merge each platform's wheels on their own.")
    glibcs = [promised_glibc(_platforms(part)) for part in parts]
    if not all(glibcs):
        return _platforms(parts[glibcs.index(None)])
    major, minor = max(filter(None, glibcs))
    return f"manylinux_{major}_{minor}_{_machine(parts[0])}"


def merged_name(parts: Sequence[Part]) -> WheelName:
    _shared(parts, "their project", lambda part: part.name.name)
    _shared(parts, "their version", _own_version)
    _shared(parts, "their build number", _own_build)
    tags = f"{_merged_python(parts)}-{_merged_platform(parts)}"
    return WheelName(parts[0].name.name, parts[0].version, _own_build(parts[0]), tags)
