"""The builds of a release: those that were asked for, that the project accepts and that PyTorch publishes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from hipext._archs.target import Release, join
from hipext._build.checkout import Checkout, Description
from hipext._config.model import BACKENDS, VendorBlock
from hipext._errors import HipextError
from hipext._machine.torch_install import dotted
from hipext._wheels.published import CHECKED, TORCHES, Published, runtime_major

_DEFAULT_TORCHES = 3
_NO_TOOLKIT = (0, 0)
Bounds = Sequence[SpecifierSet | None]


@dataclass(frozen=True)
class Entry:
    backend: str
    toolkit: Release
    torch: Release
    python: Release
    is_abi3: bool

    def for_workflow(self) -> dict[str, str]:
        """`backend` is the name of PyTorch's index, and `image` the tag of its builder."""
        image = "cpu" if self.backend == "cpu" else self.backend + dotted(self.toolkit)
        return {
            "backend": "cu{}{}".format(*self.toolkit) if self.backend == "cuda" else image,
            "image": image,
            "torch": dotted(self.torch),
            "python": dotted(self.python),
            "abi": "abi3" if self.is_abi3 else "cp{}{}".format(*self.python),
        }


@dataclass(frozen=True)
class Asked:
    versions: Mapping[str, list[Release]]
    """By option: `torch`, `cuda`, `rocm` and `python`. Empty for one that was not given."""
    is_checked: bool


def _listed(releases: Iterable[Release]) -> str:
    return join([dotted(release) for release in sorted(releases)])


def _accepted(releases: Iterable[Release], bounds: Bounds) -> list[Release]:
    """A bound such as `>=2.14.1` accepts 2.14."""
    return [
        release
        for release in releases
        if all(bound is None or dotted(release) in bound or f"{dotted(release)}.99" in bound for bound in bounds)
    ]


def _require_accepted(name: str, releases: Sequence[Release], bounds: Bounds) -> list[Release]:
    if not (kept := _accepted(releases, bounds)):
        raise HipextError(f"the project accepts none of {name} {_listed(releases)}. Name others with --{name}.")
    return kept


def _published(torch: Release, asked: Asked) -> Published:
    if torch not in TORCHES and asked.is_checked:
        raise HipextError(
            f"hipext knows PyTorch's releases from {dotted(min(TORCHES))} to {dotted(max(TORCHES))}, as of {CHECKED}, "
            f"and not {dotted(torch)}. If it exists, name its toolkits and Pythons, and pass --unchecked."
        )
    return TORCHES.get(torch, TORCHES[max(TORCHES)])


def _choices(name: str, published: Sequence[Release], asked: Asked, bounds: Bounds) -> list[Release]:
    """The Pythons or toolkits for one torch."""
    given = asked.versions[name]
    if not given:
        return _accepted(published, bounds)
    return [one for one in _require_accepted(name, given, bounds) if one in published or not asked.is_checked]


def _combinations(
    backend: str, torches: Sequence[Release], asked: Asked, toolkit_bounds: Bounds, python_bounds: Bounds
) -> Iterator[tuple[Release, Release, list[Release], bool]]:
    """A torch, a toolkit, their Pythons, and whether the toolkit is wanted for that torch's own sake."""
    for torch in torches:
        row = _published(torch, asked)
        pythons = _choices("python", row.pythons, asked, python_bounds)
        toolkits = [_NO_TOOLKIT]
        if backend != "cpu":
            toolkits = _choices(backend, row.toolkits[backend], asked, toolkit_bounds)
        for toolkit in toolkits if pythons else ():
            yield torch, toolkit, pythons, bool(asked.versions.get(backend)) or toolkit == toolkits[0]


def _requires_python(checkout: Checkout) -> SpecifierSet:
    try:
        return SpecifierSet(str(checkout.pyproject.metadata.get("requires-python", "")))
    except InvalidSpecifier as error:
        raise HipextError(f"project.requires-python: {error}") from None


def _none_published(backend: str, torches: Sequence[Release]) -> HipextError:
    lines = []
    for torch in torches:
        row = TORCHES.get(torch, TORCHES[max(TORCHES)])
        toolkits = "" if backend == "cpu" else f"{backend} {_listed(row.toolkits[backend])}; "
        lines.append(f"\n  torch {dotted(torch)}: {toolkits}Python {_listed(row.pythons)}")
    return HipextError(
        f"PyTorch publishes no {backend} build that was asked for and that the project accepts. As of {CHECKED} it has:"
        f"{''.join(lines)}\nName others. For one that was published since, pass --unchecked."
    )


def _backend_entries(backend: str, checkout: Checkout, description: Description, asked: Asked) -> Iterator[Entry]:
    project = description.project
    extensions = project.for_backend(backend)
    required = [extension for extension in extensions if not extension.optional]
    torch_bounds = [project.torch, checkout.pyproject.torch_dependency]
    torch_bounds += [SpecifierSet(f">={dotted(one.stable_abi)}") for one in required if one.stable_abi]
    python_bounds = [_requires_python(checkout)]
    python_bounds += [SpecifierSet(f">={dotted(one.abi3)}") for one in extensions if one.abi3]
    blocks = [block for section in (project, *required) for block in section.only_for(backend)]
    toolkit_bounds = [block.version for block in blocks if isinstance(block, VendorBlock)]

    torches = _require_accepted("torch", asked.versions["torch"] or sorted(TORCHES), torch_bounds)
    if not asked.versions["torch"]:
        # The newest that fit the other options, so that `--cuda 12.8` alone finds its torches.
        fitting = sorted({torch for torch, *_ in _combinations(backend, torches, asked, toolkit_bounds, python_bounds)})
        torches = (fitting or torches)[-_DEFAULT_TORCHES:]
    found = list(_combinations(backend, torches, asked, toolkit_bounds, python_bounds))
    wanted = [(torch, toolkit, pythons) for torch, toolkit, pythons, is_wanted in found if is_wanted]
    if not wanted:
        raise _none_published(backend, torches)

    is_abi3 = bool(description.abi3(backend))
    is_stable = all(extension.stable_abi for extension in extensions)
    builds: dict[object, Entry] = {}
    for torch, toolkit, pythons in wanted:
        # Under the stable ABI, a build with CUDA 13.0 also serves the later torches that come with 13.2.
        runtime = toolkit if asked.versions.get(backend) else runtime_major(backend, toolkit)
        for python in pythons[:1] if is_abi3 else pythons:
            serves = (runtime, None if is_stable else torch, None if is_abi3 else python)
            # The oldest toolkit makes it, with the newest torch that has that toolkit.
            if serves not in builds or toolkit <= builds[serves].toolkit:
                builds[serves] = Entry(backend, toolkit, torch, python, is_abi3)
    yield from sorted(builds.values(), key=lambda entry: (entry.toolkit, entry.torch, entry.python))


def make_matrix(checkout: Checkout, description: Description, asked: Asked) -> list[Entry]:
    backends = [backend for backend in BACKENDS if description.project.for_backend(backend)]
    return [entry for backend in backends for entry in _backend_entries(backend, checkout, description, asked)]


def left_out(matrix: Sequence[Entry], asked: Asked) -> Iterator[str]:
    """The combinations that were asked for by name, and that PyTorch does not publish."""
    torches = [torch for torch in asked.versions["torch"] or {one.torch for one in matrix} if torch in TORCHES]
    for torch in sorted(torches) if asked.is_checked else ():
        row = TORCHES[torch]
        published = {"python": row.pythons, **row.toolkits}
        for name in sorted({"python", *(entry.backend for entry in matrix)} - {"cpu"}):
            if absent := set(asked.versions[name]) - set(published[name]):
                yield f"PyTorch publishes no torch {dotted(torch)} for {name} {_listed(absent)}, so that is left out."


def merges(matrix: Sequence[Entry]) -> list[Entry]:
    """For each merged wheel, the build to import it beside: the one whose torch is the smallest download."""
    exact = [entry for entry in matrix if not entry.is_abi3]
    groups = [[entry for entry in exact if entry.python == python] for python in sorted({one.python for one in exact})]
    for group in groups:
        if lacking := {entry.backend for entry in exact} - {entry.backend for entry in group}:
            raise HipextError(
                f"the merged wheel for Python {dotted(group[0].python)} would lack {join(sorted(lacking))}, since "
                "PyTorch publishes no such build of the versions asked for. Leave it out of --python, or add a toolkit."
            )
    order = ["cpu", "cuda", "rocm"]
    return [min(group, key=lambda entry: order.index(entry.backend)) for group in groups or [list(matrix)]]
