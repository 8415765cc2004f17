"""Planning a project."""

from collections.abc import Mapping

from hipext._archs.target import join
from hipext._config.model import Extension, Project
from hipext._config.settings import Settings
from hipext._errors import HipextError
from hipext._host.facts import Host
from hipext._host.tree import Tree
from hipext._plan.extension import ExtensionPlanner, UnbuildableError, unmet_version
from hipext._plan.flags import OptionReader
from hipext._plan.model import ExtensionPlan, Plan, Skipped
from hipext._plan.sources import Files
from hipext._plan.targets import Selector


def _check_bounds(project: Project, host: Host) -> None:
    if not project.extensions:
        raise HipextError(
            f"{host.tree.root} declares no extension. Add a [[tool.hipext.extensions]] table to pyproject.toml, "
            "or a hipext.CUDAExtension to setup.py."
        )
    if project.torch is not None and host.torch.base_version not in project.torch:
        raise HipextError(
            f"{project.where}.torch asks for torch{project.torch}, and {host.torch.folder} holds {host.torch.version}."
        )
    if problem := unmet_version(project.only_for(host.backend), host):
        raise HipextError(problem)


def _nothing_to_build(required: list[Extension], host: Host) -> HipextError:
    backends = join(dict.fromkeys(backend for extension in required for backend in extension.backends))
    cause = (
        f"the torch in {host.torch.folder} is {host.torch.version}"
        if host.backend == host.torch.backend
        else "the backend setting asks for it"
    )
    return HipextError(
        f"there is nothing to build for {host.backend} ({cause}): {join(extension.name for extension in required)} "
        f"can be built for {backends}. Install a torch for one of those, or add {host.backend} to `backends`."
    )


def make_plan(project: Project, settings: Settings, host: Host, generated: Mapping[str, Tree] | None = None) -> Plan:
    """`generated` holds each extension's generated files, once its commands have run."""
    _check_bounds(project, host)
    reader = OptionReader(host.torch, host.backend)
    selector = Selector(settings, host, host.vendor) if host.vendor else None
    ours = project.for_backend(host.backend)
    others = [extension for extension in project.extensions if all(extension.name != one.name for one in ours)]
    skipped = {
        one.name: f"it is for {join(one.backends)} only, and this build is for {host.backend}." for one in others
    }
    built: list[ExtensionPlan] = []
    notices: list[str] = []
    for extension in ours:
        files = Files(host.tree, (generated or {}).get(extension.name))
        planner = ExtensionPlanner(project, extension, host, files, reader, selector)
        try:
            built.append(planner.plan())
        except UnbuildableError as reason:
            if not extension.optional:
                raise HipextError(f"{extension.name} cannot be built: {reason}") from None
            skipped[extension.name] = str(reason)
        notices += [f"{extension.name}: {notice}." for notice in planner.notices]
    if not built and (required := [extension for extension in others if not extension.optional]):
        raise _nothing_to_build(required, host)
    if any(extension.device_units for extension in built) and host.toolkit:
        notices += host.toolkit.notices
    return Plan(
        backend=host.backend,
        request=str(selector.request) if selector and selector.was_asked else "",
        extensions=tuple(built),
        skipped=tuple(Skipped(name, reason) for name, reason in skipped.items()),
        notices=tuple(dict.fromkeys([*(selector.notices if selector else []), *notices, *reader.notices()])),
        memory_per_job=project.memory_per_job,
    )
