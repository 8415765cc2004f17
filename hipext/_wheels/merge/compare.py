"""Refusing wheels that differ in more than their builds."""

from collections.abc import Sequence
from itertools import combinations

from packaging.metadata import parse_email

from hipext._archs.target import join_some
from hipext._errors import HipextError
from hipext._wheels.guard_file import serve_the_same_torches
from hipext._wheels.merge.part import Part

_SAME_CHECKOUT = "Build every wheel from one checkout."


def is_bundled(file: str, part: Part) -> bool:
    """auditwheel puts a hash into the name of each library that it bundles, so two builds' can share the folder."""
    return file.startswith(f"{part.name.name}.libs/")


def is_bill_of_materials(file: str, part: Part) -> bool:
    return file == f"{part.dist_info}/sboms/auditwheel.cdx.json"


def _contents(part: Part, other: Part) -> dict[str, tuple[str, int]]:
    """The files that the other wheel must have too, with the same contents and permissions."""
    return {
        file: (member.sha256, member.mode)
        for file, member in part.members.items()
        if file not in part.modules
        and not is_bill_of_materials(file, part)
        and (file in other.members or not is_bundled(file, part))
    }


def _compare_files(first: Part, second: Part) -> None:
    ours, theirs = _contents(first, second), _contents(second, first)
    for holder, only in ((first, ours.keys() - theirs.keys()), (second, theirs.keys() - ours.keys())):
        if only:
            raise HipextError(f"of {first} and {second}, only {holder} has {join_some(sorted(only))}. {_SAME_CHECKOUT}")
    if changed := sorted(file for file in ours if ours[file] != theirs[file]):
        raise HipextError(
            f"{first} and {second} differ in {join_some(changed)}. Only their extensions may differ. {_SAME_CHECKOUT} "
            "What depends on the build can be read at run time, from _hipext.backend and _hipext.built."
        )


def _compare_metadata(first: Part, second: Part) -> None:
    if first.metadata == second.metadata:
        return
    ours, theirs = (dict(parse_email(part.metadata)[0]) for part in (first, second))
    fields = sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name))
    which = join_some([name.replace("_", "-").title() for name in fields] or ["its layout"])
    raise HipextError(
        f"{first} and {second} differ in METADATA ({which}), and a wheel has only one. {_SAME_CHECKOUT} "
        "Move what only one backend needs into an extra."
    )


def _compare_builds(first: Part, second: Part, *, allow_other_flags: bool) -> None:
    ours, theirs = first.manifest, second.manifest
    if serve_the_same_torches(ours, theirs):
        raise HipextError(
            f"{first} and {second} are both for {ours.label}, so only one could ever be chosen. Leave one out. "
            "To serve more GPUs, make one build for all of their targets."
        )
    if ours.debug != theirs.debug:
        raise HipextError(f"of {first} and {second}, only {first if ours.debug else second} is a debug build.")
    our_sources, their_sources = ours.read or {}, theirs.read or {}
    if edited := sorted(name for name, digest in our_sources.items() if their_sources.get(name, digest) != digest):
        raise HipextError(f"{first} and {second} were built from different {join_some(edited)}. {_SAME_CHECKOUT}")
    if ours.backend == theirs.backend and ours.inputs != theirs.inputs and not allow_other_flags:
        raise HipextError(
            f"{first} and {second} were built from different sources, defines or flags (CXXFLAGS counts too). "
            f"{_SAME_CHECKOUT} If setup.py chooses them by torch or toolkit, pass --allow-different-flags."
        )


def compare(parts: Sequence[Part], *, allow_other_flags: bool) -> None:
    for first, second in combinations(parts, 2):
        _compare_files(first, second)
        _compare_metadata(first, second)
        _compare_builds(first, second, allow_other_flags=allow_other_flags)
