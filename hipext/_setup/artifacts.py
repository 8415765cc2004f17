"""Making metadata, sdists and wheels."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hipext import _console as console
from hipext._build import plan_for
from hipext._build.checkout import Checkout
from hipext._build.prebuilt import prebuilt_for
from hipext._build.provenance import predict_inputs
from hipext._config.settings import ConfigSettings
from hipext._errors import HipextError
from hipext._machine.toolkit import ToolkitError
from hipext._setup.commands import has_own_build_steps
from hipext._setup.description import describe
from hipext._setup.editable import add_stale_check
from hipext._setup.hooks import configured, setup_requirements, setuptools_for
from hipext._sources.scanner import Scanner
from hipext._system.files import is_writable, replacing
from hipext._wheels import labels
from hipext._wheels.manifest import Manifest
from hipext._wheels.repack import WheelName, relabel_metadata, repack


@dataclass(frozen=True)
class BuiltWheel:
    path: Path
    manifest: Manifest
    notices: list[str]


def _will_compile_kernels(distribution: Any, *, editable: bool) -> bool:
    command = distribution.get_command_obj("build_ext")
    command.inplace = editable
    command.ensure_finalized()
    request = command.request_for(command.extensions)
    plan = plan_for(request)
    if not plan.needs_toolkit or has_own_build_steps(distribution):
        return plan.needs_toolkit
    inputs = predict_inputs(request, plan, Scanner(request.host.tree))
    with prebuilt_for(request, plan, inputs, rehearsal=True) as prebuilt:
        return prebuilt is None


def wheel_requirements(checkout: Checkout, options: ConfigSettings, *, editable: bool = False) -> list[str]:
    """NVIDIA's compiler wheels, when they will be needed. Faults are left for the build to report."""
    requirements = setup_requirements(checkout, options) if (checkout.root / "setup.py").exists() else []
    with suppress(HipextError), console.quiet():
        search = checkout.host.toolkit_search if checkout.host.backend == "cuda" else None
        if isinstance(search, ToolkitError) and search.wheels:
            with configured(checkout, options) as distribution:
                if _will_compile_kernels(distribution, editable=editable):
                    requirements += search.wheels
    return requirements


def write_metadata(checkout: Checkout, out: Path, options: ConfigSettings) -> str:
    with setuptools_for(checkout) as run:
        (folder := run.scratch / "metadata").mkdir()
        name = run.hooks.prepare_metadata_for_build_wheel(folder, dict(options))
        version = name.removesuffix(".dist-info").partition("-")[2]
        if labels.labels_metadata(checkout.settings.label_style, checkout.root, os.environ):
            with suppress(HipextError):  # Metadata needs no torch. The wheel then carries a build tag.
                project, host = describe(checkout, run.distributions[-1]).project, checkout.host
                version = labels.with_label(version, labels.make_label(project, host.torch, host.backend))
        return relabel_metadata(folder / name, out, version)


def write_sdist(checkout: Checkout, out: Path, options: ConfigSettings) -> str:
    with setuptools_for(checkout) as run:
        name: str = run.hooks.build_sdist(run.scratch / "sdist", dict(options))
        with replacing(out / name) as temporary:
            shutil.move(run.scratch / "sdist" / name, temporary)
    return name


def _labelled(checkout: Checkout, name: WheelName, label: str, out: Path, metadata: Path | None) -> WheelName:
    style = checkout.settings.label_style
    if metadata:
        # Some front ends pass the folder that holds the dist-info.
        dist_info = metadata if metadata.suffix == ".dist-info" else next(metadata.glob("*.dist-info"))
        name = replace(name, version=dist_info.stem.partition("-")[2])
    elif labels.labels_wheel(style, checkout.root, out, os.environ):
        name = replace(name, version=labels.with_label(name.version, label))
    if style != "none" and labels.label_in(name.version) != label:
        tag = labels.build_tag(label)
        name = replace(name, build=f"{name.build}.{tag[1:]}" if name.build else tag)
    return name


def _uv_would_not_rebuild(checkout: Checkout, out: Path) -> bool:
    """Without `cache-keys`, uv keeps its wheel of a folder until the project's tables change."""
    is_installing_a_folder = labels.is_in_a_cache(out) and not labels.is_in_a_cache(checkout.root)
    return "UV" in os.environ and is_installing_a_folder and not checkout.pyproject.has_cache_keys


def write_wheel(
    checkout: Checkout, out: Path, options: ConfigSettings, metadata: Path | None = None, *, editable: bool = False
) -> BuiltWheel:
    if not is_writable(out):
        raise HipextError(f"the wheel cannot be written to {out}. Name another folder, as with --out.")
    notices = list(checkout.notices())
    for notice in notices:
        console.notice(notice)
    with setuptools_for(checkout) as run:
        hook = run.hooks.build_editable if editable else run.hooks.build_wheel
        plain = run.scratch / "wheel" / hook(run.scratch / "wheel", dict(options))
        command = run.distributions[-1].get_command_obj("build_ext") if run.distributions else None
        backend = checkout.host.backend
        if not (command and command.manifest):
            raise HipextError(
                f"{checkout.root} declares no extension, or its build_ext did not run. Add a "
                "[[tool.hipext.extensions]] table to pyproject.toml, or a hipext.CUDAExtension to setup.py."
            )
        if editable or _uv_would_not_rebuild(checkout, out):
            add_stale_check(plain, checkout, command.manifest, command.in_place)
        name = _labelled(checkout, WheelName.of(plain.name), command.manifest.label, out, metadata)
        if abi3 := describe(checkout, command.distribution).abi3(backend):
            name = name.with_abi3(abi3)
        large = {str(path.relative_to(run.aside)): path for path in run.aside.rglob("*") if path.is_file()}
        planned = [notice for result in command.results for notice in result.plan.notices]
        return BuiltWheel(repack(plain, out, name, command.manifest, large), command.manifest, planned + notices)
