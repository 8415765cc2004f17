"""Making metadata, sdists and wheels."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from setuptools import build_meta

from hipext import _console as console
from hipext._config.settings import ConfigSettings
from hipext._errors import HipextError
from hipext._host.cache import is_writable
from hipext._host.files import replacing
from hipext._host.toolkit import ToolkitError
from hipext._setup.binaries import prebuilt_for
from hipext._setup.hooks import read_setup, setuptools_for
from hipext._setup.job import Job
from hipext._wheels import labels
from hipext._wheels.repack import WheelName, relabel_metadata, repack


def wheel_requirements(job: Job, options: ConfigSettings) -> list[str]:
    """NVIDIA's compiler wheels, when they will be needed. Faults are left for the build to report."""
    requirements = read_setup(job, options) if (job.root / "setup.py").exists() else []
    with suppress(HipextError), console.quiet():
        search = job.host.toolkit_search if job.host.backend == "cuda" else None
        if isinstance(search, ToolkitError) and search.wheels:
            read_setup(job, options)
            if job.plan.needs_toolkit:
                with prebuilt_for(job, rehearsal=True) as prebuilt:
                    return requirements + ([] if prebuilt else list(search.wheels))
    return requirements


def write_metadata(job: Job, out: Path, options: ConfigSettings) -> str:
    with setuptools_for(job) as scratch:
        (scratch / "metadata").mkdir()
        name = build_meta.prepare_metadata_for_build_wheel(scratch / "metadata", dict(options))
        version = name.removesuffix(".dist-info").partition("-")[2]
        if labels.labels_metadata(job.settings.label_style, job.root, os.environ):
            with suppress(HipextError):  # Metadata needs no torch. The wheel then carries a build tag.
                version = labels.with_label(version, job.label)
        return relabel_metadata(scratch / "metadata" / name, out, version)


def write_sdist(job: Job, out: Path, options: ConfigSettings) -> str:
    with setuptools_for(job) as scratch:
        name = build_meta.build_sdist(scratch / "sdist", dict(options))
        with replacing(out / name) as temporary:
            shutil.move(scratch / "sdist" / name, temporary)
    return name


def _final_name(job: Job, name: WheelName, out: Path, metadata: Path | None) -> WheelName:
    style, label = job.settings.label_style, job.label
    if metadata:
        # Some front ends pass the folder that holds the dist-info.
        dist_info = metadata if metadata.suffix == ".dist-info" else next(metadata.glob("*.dist-info"))
        name = replace(name, version=dist_info.stem.partition("-")[2])
    elif labels.labels_wheel(style, job.root, out, os.environ):
        name = replace(name, version=labels.with_label(name.version, label))
    if style != "none" and labels.label_in(name.version) != label:
        tag = labels.build_tag(label)
        name = replace(name, build=f"{name.build}.{tag[1:]}" if name.build else tag)
    return name.with_abi3(job.abi3) if job.abi3 else name


def write_wheel(job: Job, out: Path, options: ConfigSettings, metadata: Path | None = None) -> Path:
    if not is_writable(out):
        raise HipextError(f"the wheel cannot be written to {out}. Name another folder, as with --out.")
    with setuptools_for(job) as scratch:
        hook = build_meta.build_editable if job.editable else build_meta.build_wheel
        plain = scratch / "wheel" / hook(scratch / "wheel", dict(options))
        if not job.manifest:
            raise HipextError(
                f"{job.root} declares no extension, or its build_ext did not run. Add a [[tool.hipext.extensions]] "
                "table to pyproject.toml, or a hipext.CUDAExtension to setup.py."
            )
        return repack(plain, out, _final_name(job, WheelName.of(plain.name), out, metadata), job.manifest)
