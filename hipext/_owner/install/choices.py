"""What the user allows an install, beyond the installer's own options."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hipext._owner.installer.base import Installer, Pick
from hipext._owner.installer.companions import COMPANIONS, requirement_for
from hipext._owner.installer.lines import Line, expanded
from hipext._owner.installer.packages import Package
from hipext._owner.shim.environment import own_folders


@dataclass(frozen=True)
class Choices:
    keeps_going: bool = False
    skipped: tuple[str, ...] = ()
    ignores_torch_pins: bool = False
    is_for_script: bool = False
    """In place of a script's own installer. Its pins on torch are ignored, and other packages' only if they must be."""

    @property
    def passes_over_pins(self) -> bool:
        return self.ignores_torch_pins or self.is_for_script


def skip(installer: Installer, names: Collection[str]) -> None:
    """A folder or repository of that name is not even asked for its metadata, which may be what fails."""
    installer.leave_out(names)
    installer.arguments.remove(lambda line: line.likely_name in names)


def _is_from_an_index(line: Line) -> bool:
    return not line.location and not line.has_hashes


def hold_companions(installer: Installer) -> None:
    """Those that are installed now count as torch does, and the others must be the releases for that torch.

    The user's own pins on any of them are dropped.
    """
    family, arguments = installer.torch_family, installer.arguments
    family |= {name: installer.installed[name].version for name in COMPANIONS if name in installer.installed}
    arguments.remove(lambda line: line.name in family)
    for name in (name for name in COMPANIONS if name not in family):
        own = [line for line in arguments.lines if line.likely_name == name and line.applies]
        if all(map(_is_from_an_index, own)):
            arguments.remove(lambda line: line.name == name and _is_from_an_index(line))  # noqa: B023
            fitting = Line(requirement_for(name, family["torch"]))
            (arguments.lines if own else arguments.constraints).append(fitting)


def needed_by_hipext(installer: Installer, picks: Iterable[Pick]) -> dict[Pick, Requirement]:
    """Those that would replace one of hipext's own libraries by a version on which it cannot run, as old pins do."""
    own = next(iter(metadata.distributions(name="hipext", path=own_folders())), None)
    needs = {canonicalize_name(need.name): need for need in map(Requirement, (own and own.requires) or ())}
    return {
        pick: need
        for pick in picks
        if pick.version
        and pick.name in installer.installed
        and (need := needs.get(canonicalize_name(pick.name)))
        and (not need.marker or need.marker.evaluate())
        and not need.specifier.contains(pick.version, prereleases=True)
    }


def _requirements(installer: Installer, packages: Iterable[Package]) -> Iterator[tuple[Requirement, str]]:
    for line in (line for line in installer.arguments.removed if line.applies and line.name):
        with suppress(InvalidRequirement):
            yield Requirement(f"{line.name} @ {line.url}" if line.location else expanded(line.text)), ""
    for package in packages:
        yield from ((need, f" of {package.title}") for need in package.requirements())


def pins_passed_over(installer: Installer, packages: Collection[Package]) -> list[str]:
    versions = installer.torch_family | {one.name: one.version for one in packages if one.name in COMPANIONS}
    pins = []
    for need, whose in _requirements(installer, packages):
        name = canonicalize_name(need.name)
        if name in versions and (need.url or not need.specifier.contains(versions[name], prereleases=True)):
            pins.append(f"{name}{f' @ {need.url}' if need.url else need.specifier}{whose}")
    return list(dict.fromkeys(pins))
