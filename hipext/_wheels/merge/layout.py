"""Where each file goes in the merged wheel.

`fastops/_C.abi3.so` of the `cu130` build becomes `fastops/_C.cu130-abi3.so`. It stays in its folder, so `$ORIGIN`
means the same, and Python does not find it by itself: `_hipext.py` does.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from hipext._errors import HipextError
from hipext._wheels.merge.compare import is_bill_of_materials, is_bundled
from hipext._wheels.merge.part import Member, Part


@dataclass(frozen=True)
class Placed:
    part: Part
    files: dict[str, str] = field(default_factory=dict)
    """The build's own files, from their old names to their new ones."""

    @property
    def modules(self) -> dict[str, str]:
        return {name: self.files[file] for file, name in sorted(self.part.modules.items()) if file in self.files}


@dataclass(frozen=True)
class Layout:
    builds: list[Placed] = field(default_factory=list)
    copied: dict[str, tuple[Part, Member]] = field(default_factory=dict)
    """Each member of the merged wheel that comes from one of the parts."""


def _keys(parts: Sequence[Part]) -> list[str]:
    """A release of torch and its nightly have one label, so the second is numbered."""
    keys, seen = [], Counter[str]()
    for part in parts:
        label = part.manifest.label.replace(".", "_")
        seen[label] += 1
        keys.append(label if seen[label] == 1 else f"{label}-{seen[label]}")
    return keys


def _with_key(file: str, key: str) -> str:
    folder, slash, base = file.rpartition("/")
    stem, *middle, suffix = base.split(".")
    return f"{folder}{slash}{stem}.{'-'.join([key, *middle])}.{suffix}"


def _is_chosen_at_import(file: str, part: Part, parts: Sequence[Part]) -> bool:
    """Every extension of hipext's, and any other compiled module that is not the same in all the wheels."""
    if any(record.file == file for record in part.manifest.extensions):
        return True
    digests = {other.members[file].sha256 if file in other.members else None for other in parts}
    return file in part.modules and len(digests) > 1


def lay_out(parts: Sequence[Part]) -> Layout:
    layout = Layout()
    renamed: dict[tuple[str, str], str] = {}  # Two builds that made the same bytes share the file.
    for part, key in zip(parts, _keys(parts), strict=True):
        placed = Placed(part)
        for file, member in sorted(part.members.items()):
            name = file
            if _is_chosen_at_import(file, part, parts) or is_bill_of_materials(file, part):
                if (base := file.rpartition("/")[2]) in part.libraries:
                    raise HipextError(
                        f"{part}: another of its binaries links to {base} by that name, which a merged wheel cannot "
                        "keep for every build. Put the shared sources into both extensions, or make the two one."
                    )
                name = renamed.setdefault((file, member.sha256), _with_key(file, key))
            if name != file or is_bundled(file, part):
                placed.files[file] = name
            layout.copied.setdefault(name, (part, member))
        layout.builds.append(placed)
    return layout
