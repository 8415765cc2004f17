"""What a run of `build_ext` leaves beside the binaries: one manifest, and a guard in each package."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from hipext import _console as console
from hipext._archs.target import join
from hipext._build import BuildResult
from hipext._build.checkout import Checkout
from hipext._config.model import Project
from hipext._errors import HipextError
from hipext._plan.build_request import BuildRequest
from hipext._plan.inputs import NativeInputs
from hipext._plan.model import Plan, Skipped
from hipext._plan.planner import for_other_backends
from hipext._wheels.labels import file_name_of
from hipext._wheels.manifest import Manifest, make_manifest


def combined_manifest(
    request: BuildRequest, results: Sequence[BuildResult], failure: str, made_otherwise: Collection[str]
) -> Manifest:
    """A project's own command may build in parts, go on after a failure, or make some extensions its own way."""
    project, backend = request.project, request.host.backend
    parts = [result.manifest for result in results if result.manifest]
    built = {record.name: record for part in parts for record in part.extensions}
    skipped = {one.name: one for part in parts for one in part.skipped if one.name not in built}
    missing = [one.name for one in project.for_backend(backend) if one.name not in {*built, *skipped, *made_otherwise}]
    if len(parts) == 1 and {one.name for one in project.extensions} == {*built, *skipped}:
        return parts[0]
    cause = f" after this failure: {failure.splitlines()[0]}" if failure else "."
    skipped |= {name: Skipped(name, f"the project's own build_ext went on without it{cause}") for name in missing}
    skipped |= {name: Skipped(name, reason) for name, reason in for_other_backends(project, backend).items()}
    if missing:
        console.notice(f"the project's own build_ext went on without {join(missing)}{cause}")
    nothing = Plan(
        backend=backend, request="", extensions=(), skipped=(), switched_off=(), notices=(), memory_per_job=None
    )
    return replace(
        # No checkout has an empty digest, so no lookup takes this wheel.
        make_manifest(request, nothing, NativeInputs("", {}, {}), {}, None),
        toolkit=next(filter(None, (part.toolkit for part in parts)), None),
        extensions=list(built.values()),
        skipped=list(skipped.values()),
        read={name: digest for part in parts for name, digest in (part.read or {}).items()},
    )


def guarded_packages(checkout: Checkout, distribution: Any, project: Project) -> list[str]:
    """Each package with an extension in it. For a top-level extension, the project's main package."""
    packages = distribution.packages or []
    parents = {extension.name.rpartition(".")[0] for extension in project.extensions}
    for parent in parents - {"", *packages}:
        if (checkout.root / parent.replace(".", "/") / "__init__.py").exists():
            raise HipextError(
                f"setuptools does not package {parent}, so the wheel would lack its Python files. "
                f'Add [tool.setuptools.packages.find] include = ["{parent.partition(".")[0]}*"].'
            )
    top_level = [name for name in packages if "." not in name]
    if "" in parents and top_level:
        own = file_name_of(distribution.get_name())
        parents.add(min(top_level, key=lambda name: (name.lower() != own, name)))
    return sorted(parents - {""})
