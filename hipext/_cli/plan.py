"""`hipext plan`."""

import argparse
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from hipext._archs.target import join_some
from hipext._build import describe_host
from hipext._build.portability import analyses_of
from hipext._cli.common import Report, add_folder, add_settings, open_project, with_setup_py
from hipext._errors import HipextError
from hipext._plan.facts import resolve_facts
from hipext._plan.model import ExtensionPlan
from hipext._plan.planner import make_plan
from hipext._portability.analysis import Analysis, listed
from hipext._wheels.labels import make_label

_LISTED_SOURCES = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder(parser)
    add_settings(parser)


def _data(extension: ExtensionPlan, analysis: Analysis | None) -> dict[str, Any]:
    device, host = extension.device_options, extension.host_options
    return {
        "name": extension.name,
        "archs": list(map(str, extension.targets)),
        "untested": list(map(str, extension.untested)),
        "sources": [unit.source for unit in extension.units],
        "flags": list(device.flags),
        "cxx_flags": list(host.flags),
        "link_flags": list(extension.link_flags),
        "libraries": list(extension.libraries),
        "defines": list(host.defines),
        "macros": list(dict.fromkeys([*extension.macros, *(m for unit in extension.units for m in unit.macros)])),
        "generate": list(map(list, extension.generate)),
        "files": {
            unit.source: {
                "archs": list(map(str, unit.targets)),
                "flags": list(unit.options.flags),
                "defines": list(unit.options.defines),
            }
            for unit in extension.units
            if unit.macros
        },
        "dropped": list(extension.dropped),
        "dialect": analysis and {"name": analysis.dialect, "reason": analysis.reason, "warps": analysis.warps},
    }


def _lines(data: dict[str, Any]) -> Iterator[str]:
    yield f"\n{data['name']}"
    rows = [("targets", ", ".join(data["archs"])), ("sources", join_some(data["sources"], _LISTED_SOURCES))]
    if data["dialect"]:
        rows.append(("dialect", "{name}, since {reason}".format_map(data["dialect"])))
    rows += [
        (key.replace("_", "-"), shlex.join(data[key]))
        for key in ("flags", "cxx_flags", "defines", "link_flags", "libraries")
    ]
    rows += [("generate", shlex.join(command)) for command in data["generate"]]
    special = list(data["files"].items())[:_LISTED_SOURCES]
    rows += [("override", f"{name}: {' '.join(own['archs'] + own['flags'])}") for name, own in special]
    yield from (f"  {title:<10} {value}" for title, value in rows if value)


def run(arguments: argparse.Namespace) -> Report:
    checkout = open_project(arguments)
    description, host, settings = with_setup_py(checkout), checkout.host, checkout.settings
    plan = make_plan(description.project, settings, resolve_facts(host, settings))
    label = make_label(description.project, host.torch, host.backend)
    notices, toolkit = [*plan.notices, *checkout.notices()], host.toolkit if plan.needs_toolkit else None
    if plan.needs_toolkit and isinstance(host.toolkit_search, HipextError):
        notices.append(f"a build would stop: {host.toolkit_search}")
    analyses = analyses_of(host, plan)
    for name, found in analyses.items():
        notices += [f"{name}: {notice}" for notice in found.notices]
        causes = [*(() if settings.allow_unportable else found.blockers), *filter(None, [found.conflict])]
        notices += [f"a build of {name} would stop:{listed(causes)}"] if causes else []
    extensions = [_data(extension, analyses.get(extension.name)) for extension in plan.extensions]
    data = {
        "backend": plan.backend,
        "label": label,
        "torch": {"version": host.torch.version, "path": str(host.torch.folder), "origin": host.torch.origin},
        "toolkit": toolkit and {"version": toolkit.version, "path": str(toolkit.root), "origin": toolkit.origin},
        "request": plan.request,
        "notices": notices,
        "extensions": extensions,
        "skipped": list(map(asdict, plan.skipped)),
    }
    lines = [f"{description.name} for {plan.backend}, labelled {label}"]
    lines += [f"  {line}" for line in describe_host(host, plan)]
    lines += [line for extension in extensions for line in _lines(extension)]
    lines += [f"\n{skipped.name}\n  skipped    {skipped.reason}" for skipped in plan.skipped]
    if notices:
        lines += ["", *(f"notice: {notice}" for notice in notices)]
    return Report(data, lines)
