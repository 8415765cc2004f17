"""What the user allows an install, beyond the installer's own options."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hipext._owner.installer.base import Installer
from hipext._owner.installer.companions import COMPANIONS, requirement_for
from hipext._owner.installer.lines import Line, expanded
from hipext._owner.installer.packages import Package


@dataclass(frozen=True)
class Choices:
    keeps_going: bool = False
    skipped: tuple[str, ...] = ()
    ignores_torch_pins: bool = False
    is_for_script: bool = False
    """In place of a script's own installer. Its pins on torch are ignored, and other packages' only if they must be."""


def hold_companions(installer: Installer) -> None:
    """Those that are installed now count as torch does. The user's own requirements on any of them are dropped."""
    family = installer.torch_family
    family |= {name: installer.installed[name].version for name in COMPANIONS if name in installer.installed}
    installer.arguments.remove(family)


def ignore_torch_pins(installer: Installer) -> None:
    family, arguments = installer.torch_family, installer.arguments
    installer.leave_out(family)
    # Its own pin on torch would have chosen the right release.
    if "torchvision" not in family and all(
        line.text == "torchvision" for line in arguments.lines if line.likely_name == "torchvision"
    ):
        arguments.constraints.append(Line(requirement_for("torchvision", family["torch"])))


def _requirements(installer: Installer, packages: Iterable[Package]) -> Iterator[tuple[Requirement, str]]:
    for line in (line for line in installer.arguments.removed if line.applies):
        try:
            need = Requirement(expanded(line.text) if line.name and not line.location else "")
        except InvalidRequirement:
            need = Requirement(f"{line.likely_name} @ {line.url}")
        yield need, ""
    for package in packages:
        yield from ((need, f" of {package.title}") for need in package.requirements())


def pins_passed_over(installer: Installer, packages: Iterable[Package]) -> list[str]:
    family, pins = installer.torch_family, []
    for need, whose in _requirements(installer, packages):
        name = canonicalize_name(need.name)
        if name in family and (need.url or not need.specifier.contains(family[name], prereleases=True)):
            pins.append(f"{name}{f' @ {need.url}' if need.url else need.specifier}{whose}")
    return list(dict.fromkeys(pins))
