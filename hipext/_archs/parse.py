"""Target lists as people write them."""

import re

from hipext._archs.cuda import NVIDIA
from hipext._archs.rocm import AMD
from hipext._archs.target import Entry, Range, Target, Vendor
from hipext._errors import HipextError, did_you_mean

VENDORS: dict[str, Vendor] = {vendor.backend: vendor for vendor in (NVIDIA, AMD)}


def split_words(text: str) -> list[str]:
    # Quotes survive `ENV X='"8.0 9.0"'` and env files; nothing in a target name needs them.
    tidy = re.sub(r" ?\+ ?ptx", "+ptx", " ".join(text.lower().split())).replace(">= ", ">=")
    return [word for word in re.split(r"""[\s,;"']+""", tidy) if word]


def _entry(vendor: Vendor, word: str) -> Entry | None:
    if not word.startswith(">="):
        return vendor.parse_target(word) or vendor.parse_family(word)
    floor = vendor.parse_target(word[2:])
    if floor is None:
        return None
    return Range(f">={floor}", lambda target: type(target) is type(floor) and target.order[:2] >= floor.order[:2])


def _refusal(vendor: Vendor, word: str) -> HipextError:
    for other in VENDORS.values():
        if other is not vendor and _entry(other, word):
            return HipextError(
                f"'{word}' is a {other.title} target, and {vendor.title} targets are needed here. "
                f"{other.title} targets go in {other.variables[0]} or {other.backend}.archs."
            )
    names = [*map(str, vendor.known), *vendor.families]
    hint = did_you_mean(word, names) or f" Targets look like {vendor.usual[1]} or {vendor.usual[-1]}."
    return HipextError(f"'{word}' is not a {vendor.title} target.{hint}")


def parse_allowlist(vendor: Vendor, text: str) -> tuple[Entry, ...]:
    entries = []
    for word in split_words(text):
        if (entry := _entry(vendor, word)) is None:
            raise _refusal(vendor, word)
        entries.append(entry)
    return tuple(entries)


def parse_request(vendor: Vendor, text: str) -> tuple[Target, ...]:
    targets: list[Target] = []
    for entry in parse_allowlist(vendor, text):
        if isinstance(entry, Target):
            targets.append(entry)
        elif entry.text in vendor.families:
            targets += vendor.expand_family(entry)
        else:
            targets += filter(entry.admits, vendor.usual)
    return tuple(dict.fromkeys(targets))


def parse_either(text: str) -> tuple[Entry, ...]:
    """Entries of any vendor, for places that do not belong to one."""
    entries: list[Entry] = []
    for word in split_words(text):
        looks_amd = word.lstrip(">=").startswith(("g", "amdgcn", "cdna", "rdna"))
        entries += parse_allowlist(AMD if looks_amd else NVIDIA, word)
    return tuple(entries)


def describes(entry: Entry, target: Target) -> bool:
    """Whether an entry names the target. `9.0` also names `9.0a`, and `gfx942` also `gfx942:xnack-`."""
    if isinstance(entry, Range):
        return entry.admits(target)
    return str(target).startswith(str(entry).removesuffix("+PTX"))
