"""Planning a project."""

from collections.abc import Mapping

from hipext._archs.target import join
from hipext._config.model import Extension, Project
from hipext._config.settings import Settings
from hipext._errors import HipextError
from hipext._plan.extension import ExtensionPlanner, UnbuildableError, unmet_version
from hipext._plan.facts import Facts
from hipext._plan.flags import OptionReader
from hipext._plan.layers import active_overrides, base_blocks, blocks_of, skip_reason
from hipext._plan.model import ExtensionPlan, Plan, Skipped
from hipext._plan.sources import Files, files_before_generators
from hipext._plan.targets import Selector
from hipext._sources.tree import Tree


def _check_bounds(project: Project, facts: Facts) -> None:
    if project.torch is not None and facts.torch.base_version not in project.torch:
        raise HipextError(
            f"{project.where}.torch asks for torch{project.torch}, "
            f"and {facts.torch.folder} holds {facts.torch.version}."
        )
    if problem := unmet_version(project.only_for(facts.backend), facts):
        raise HipextError(problem)


def _nothing_to_build(required: list[Extension], facts: Facts) -> HipextError:
    backends = join(dict.fromkeys(backend for extension in required for backend in extension.backends))
    cause = (
        f"the torch in {facts.torch.folder} is {facts.torch.version}"
        if facts.backend == facts.torch.backend
        else "the backend setting asks for it"
    )
    return HipextError(
        f"there is nothing to build for {facts.backend} ({cause}): {join(extension.name for extension in required)} "
        f"can be built for {backends}. Install a torch for one of those, or add {facts.backend} to `backends`."
    )


def for_other_backends(project: Project, backend: str) -> dict[str, str]:
    """The extensions that this backend does not have, each with the reason."""
    ours = {extension.name for extension in project.for_backend(backend)}
    return {
        one.name: f"it is for {join(one.backends)} only, and this build is for {backend}."
        for one in project.extensions
        if one.name not in ours
    }


def _switched_off(project: Project, facts: Facts) -> dict[str, str]:
    """Other backends' extensions count too: with a CPU torch, the switch is what lets a GPU project install."""
    others = for_other_backends(project, facts.backend)
    reasons = {}
    for extension in project.extensions:
        applies_here = facts.backend in extension.backends or extension.name in others
        if applies_here and (reason := skip_reason(project, extension, facts)):
            reasons[extension.name] = reason
    return reasons


def make_plan(project: Project, settings: Settings, facts: Facts, generated: Mapping[str, Tree] | None = None) -> Plan:
    """`generated` holds each extension's generated files, once its commands have run."""
    if not project.extensions:
        raise HipextError(
            f"{facts.tree.root} declares no extension. Add a [[tool.hipext.extensions]] table to pyproject.toml, "
            "or a hipext.CUDAExtension to setup.py."
        )
    switched_off = _switched_off(project, facts)
    project = project.without(switched_off)
    if project.extensions:
        _check_bounds(project, facts)
    reader = OptionReader(facts.torch, facts.backend)
    selector = Selector(settings, facts, facts.vendor) if facts.vendor else None
    ours = project.for_backend(facts.backend)
    others = for_other_backends(project, facts.backend)
    skipped = switched_off | others
    built: list[ExtensionPlan] = []
    notices: list[str] = []
    for extension in ours:
        if generated is None:
            overrides = active_overrides(project, extension, facts)
            blocks = base_blocks(project, extension, facts.backend) + blocks_of(overrides, facts.backend)
            files = files_before_generators(facts.tree, blocks)
        else:
            files = Files(facts.tree, generated.get(extension.name))
        planner = ExtensionPlanner(project, extension, facts, files, reader, selector)
        try:
            built.append(planner.plan(settings))
        except UnbuildableError as reason:
            if not extension.optional:
                raise HipextError(f"{extension.name} cannot be built: {reason}") from None
            skipped[extension.name] = str(reason)
        notices += [f"{extension.name}: {notice}." for notice in planner.notices]
    required = [one for one in project.extensions if one.name in others and not one.optional]
    if required and not built and not switched_off:
        raise _nothing_to_build(required, facts)
    if any(extension.device_units for extension in built) and facts.toolkit:
        notices += facts.toolkit.notices
    return Plan(
        backend=facts.backend,
        request=str(selector.request) if selector and selector.was_asked else "",
        extensions=tuple(built),
        skipped=tuple(Skipped(name, reason) for name, reason in skipped.items()),
        switched_off=tuple(switched_off),
        notices=tuple(dict.fromkeys([*(selector.notices if selector else []), *notices, *reader.notices()])),
        memory_per_job=project.memory_per_job,
    )
