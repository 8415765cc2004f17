"""Which blocks apply to an extension, and in which order."""

import platform
from collections.abc import Iterable, Mapping, Sequence

from hipext._archs.parse import describes
from hipext._archs.target import Target, join
from hipext._config.model import MACHINE_ALIASES, Block, Condition, Extension, Override, Project, Section
from hipext._config.settings import read_switch
from hipext._plan.facts import Facts


def blocks_of(sections: Iterable[Section], backend: str) -> list[Block]:
    return [block for section in sections for block in (section, *section.only_for(backend))]


def base_blocks(project: Project, extension: Extension, backend: str) -> list[Block]:
    return [project, extension, *project.only_for(backend), *extension.only_for(backend)]


def may_hold(condition: Condition, backend: str) -> bool:
    names_other = any(getattr(condition, other) is not None for other in ("cuda", "rocm") if other != backend)
    return backend in (condition.backend or [backend]) and not names_other


def _is_as_wanted(variable: str, wanted: bool | str, environ: Mapping[str, str]) -> bool:
    value = environ.get(variable, "")
    if isinstance(wanted, str):
        return value.strip() == wanted
    return read_switch(value, variable) == wanted


def holds_anywhere(condition: Condition, backend: str, environ: Mapping[str, str]) -> bool:
    """The part of a condition that does not depend on torch's version, the toolkit or the targets."""
    machines = [MACHINE_ALIASES.get(name, name) for name in condition.platform_machine]
    if machines and platform.machine() not in machines:
        return False
    return may_hold(condition, backend) and all(_is_as_wanted(name, wanted, environ) for name, wanted in condition.env)


def active_overrides(project: Project, extension: Extension, facts: Facts) -> list[Override]:
    """`if.arch` is left for `for_targets`, since the targets are not known yet."""

    def holds(condition: Condition) -> bool:
        toolkit = getattr(condition, facts.backend, None)
        return (
            holds_anywhere(condition, facts.backend, facts.environ)
            and (condition.torch is None or facts.torch.base_version in condition.torch)
            and (toolkit is None or facts.toolkit_version in toolkit)
        )

    return [override for override in project.overrides + extension.overrides if holds(override.condition)]


def skip_reason(project: Project, extension: Extension, facts: Facts) -> str | None:
    """If an override leaves the extension out. The last one that sets `skip` decides."""
    deciding = [override for override in active_overrides(project, extension, facts) if override.skip is not None]
    if not deciding or not deciding[-1].skip:
        return None
    override = deciding[-1]
    variables = [f"{name}={facts.environ.get(name, '')}" for name, _ in override.condition.env]
    cause = f" ({join(variables)})" if variables else ""
    return f"{override.where} sets skip{cause}."


def for_targets(overrides: Iterable[Override], targets: Sequence[Target]) -> list[Override]:
    return [
        override
        for override in overrides
        if not override.condition.arch
        or any(describes(entry, target) for entry in override.condition.arch for target in targets)
    ]
