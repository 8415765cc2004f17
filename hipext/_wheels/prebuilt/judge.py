"""A wheel is taken on its contents, never on its name."""

import hashlib
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from hipext._archs.parse import parse_request
from hipext._archs.target import join
from hipext._binary.summary import Binary, missing_targets, read_binary
from hipext._errors import HipextError
from hipext._machine.facts import Host
from hipext._plan.inputs import NativeInputs
from hipext._plan.model import ExtensionPlan, Plan
from hipext._portability.analysis import Analysis
from hipext._system.files import hash_file
from hipext._system.fingerprints import fingerprint_of, is_sha256
from hipext._translate import TRANSLATION
from hipext._wheels.archive import builds_of, extract, open_wheel
from hipext._wheels.builds import Build, is_merged
from hipext._wheels.fit import load_problems, unserved_gpus
from hipext._wheels.guard_file import distance, torch_mismatch
from hipext._wheels.manifest import ExtensionRecord, Manifest


@dataclass(frozen=True)
class Wanted:
    """What the source build would make."""

    plan: Plan
    host: Host
    label: str
    inputs: NativeInputs
    files: Mapping[str, str]
    analyses: Mapping[str, Analysis] = field(default_factory=dict)
    """For ROCm's extensions."""
    generate: Callable[[], Mapping[str, str]] | None = None
    """Runs the project's generators, and gives the digests of what they wrote into `{out}`."""


@dataclass(frozen=True)
class Prebuilt:
    manifest: Manifest
    binaries: dict[str, Path]
    libraries: dict[str, Path]
    """Those that auditwheel bundled, by their names in the wheel. The binaries' RPATHs lead there."""


def check_hashes(path: Path, hashes: Mapping[str, str]) -> None:
    for algorithm, expected in hashes.items():
        known = algorithm.lower() in hashlib.algorithms_guaranteed and not algorithm.lower().startswith("shake")
        if known and hash_file(path, algorithm.lower()) != expected.lower():
            raise HipextError(f"its {algorithm} hash is not the published one")


def _file_problems(manifest: Manifest, wanted: Wanted) -> Iterator[str]:
    """`inputs` does not cover every file that a build can read. The manifest's own list has the others."""
    tree, read = wanted.host.tree, manifest.read or {}
    for name in sorted(wanted.inputs.undigested.keys() - read.keys()):
        yield f"this build would read {name}, and the wheel does not say that it was built from it"
    for name, digest in read.items():
        path = tree.path_of(name)
        here = wanted.inputs.hash_of(name, "")
        if not here and tree.holds(path) and os.path.isfile(path):
            here = hash_file(path)
        if not here or here != digest:
            yield f"it was built from another {name}"
    at_hand = {entry.partition(" ")[2] for entry in wanted.inputs.outside}
    differing = {
        entry.partition(" ")[2] for entry in wanted.inputs.outside.symmetric_difference(manifest.outside or ())
    }
    for name in sorted(differing & at_hand):
        yield f"it was built from another {name}, which lies outside the project"


def _generator_problems(manifest: Manifest, wanted: Wanted) -> Iterator[str]:
    """Nothing tells what a generator reads, so it is run, and its results are compared."""
    if not wanted.generate:
        return
    if manifest.generated is None:
        yield "it does not say what its generators wrote"
        return
    here, recorded = dict(wanted.generate()), {**(manifest.read or {}), **manifest.generated}
    for name in recorded.keys() - here.keys():
        here[name] = fingerprint_of(wanted.host.tree.path_of(name)).digest
    for name in sorted(here):
        if here[name] != recorded.get(name) and (is_sha256(here[name]) or not here[name]):
            yield f"the generators now write another {name}"


def _translation_problems(manifest: Manifest, wanted: Wanted) -> Iterator[str]:
    plans = {extension.name: extension for extension in wanted.plan.extensions}
    for record in manifest.extensions:
        if not (analysis := wanted.analyses.get(record.name)):
            continue
        plan = plans[record.name]
        # Sources that are not written yet may decide the model.
        is_open = not analysis.is_decided or (plan.generate and not plan.warps)
        if plan.is_translated and (record.translation or 0) < TRANSLATION:
            yield f"an older hipext translated {record.name}, and this one may correct its results"
        elif record.dialect not in (None, analysis.dialect) and not (plan.generate and not plan.dialect):
            yield f"{record.name} was built in the {record.dialect} dialect, not in the {analysis.dialect} one"
        elif record.warps not in (None, analysis.warps) and not is_open:
            yield f"{record.name} was built with {record.warps} warps, not {analysis.warps} ones"


def _manifest_problems(manifest: Manifest, wanted: Wanted) -> Iterator[str]:
    if manifest.backend != wanted.plan.backend:
        yield f"it is for {manifest.backend}, not {wanted.plan.backend}"
    if problem := torch_mismatch(manifest, wanted.host.torch):
        yield problem
    if manifest.debug:
        yield "it is a debug build"
    if manifest.inputs != wanted.inputs.digest:
        yield "it was built from other sources, defines or flags (CXXFLAGS counts too)"
    yield from _file_problems(manifest, wanted)
    yield from _translation_problems(manifest, wanted)
    files = {record.name: record.file for record in manifest.extensions}
    for extension in wanted.plan.extensions:
        if extension.name not in files:
            yield f"it lacks {extension.name}"
    for name, file in files.items():
        if file != wanted.files.get(name):
            yield f"it holds {name} as {file}, which this build would not"


def _code_problems(
    record: ExtensionRecord, binary: Binary, plan: ExtensionPlan, manifest: Manifest, host: Host
) -> Iterator[str]:
    if not host.vendor:
        return
    claimed = parse_request(host.vendor, " ".join(record.archs))
    found = binary.targets.get(host.backend, ())
    if plan.device_units and (missing := missing_targets(claimed, found)):
        yield f"{record.name} has no code for {join(missing)}, though its manifest says so"
    beyond_a_source_build = unserved_gpus(plan.serves, plan.targets, manifest, host)
    reachable = [gpu for gpu in plan.serves if gpu not in beyond_a_source_build]
    if unserved := unserved_gpus(reachable, claimed, manifest, host):
        yield f"{record.name} has no code for {join(unserved)}, only for {join(claimed)}"
    if lacking := sorted(set(record.dropped) - set(plan.dropped)):
        yield f"{record.name} was built without {join(lacking)}"


def _refuse(problems: Iterator[str]) -> None:
    if problem := next(problems, None):
        raise HipextError(problem)


def _bundled_libraries(archive: zipfile.ZipFile, build: Build, folder: Path) -> dict[str, Path]:
    own = archive.namelist() if build.files is None else build.files.values()
    return {name: extract(archive, name, folder) for name in own if re.fullmatch(r"\w+\.libs/[^/]+", name)}


def _accept_build(archive: zipfile.ZipFile, build: Build, wanted: Wanted, folder: Path) -> Prebuilt:
    manifest, members = build.manifest, archive.namelist()
    _refuse(_manifest_problems(manifest, wanted))
    plans = {extension.name: extension for extension in wanted.plan.extensions}
    binaries, libraries = {}, _bundled_libraries(archive, build, folder)
    for library in libraries.values():
        _refuse(load_problems(read_binary(library), wanted.host.torch))
    # A library that the build read is the project's own, is the same here, and is packaged as the Python is.
    at_hand = set(map(os.path.basename, [*libraries, *(manifest.read or ())]))
    left_behind = set(map(os.path.basename, members)) - at_hand
    for record in manifest.extensions:
        if build.member(record.file) not in members:
            raise HipextError(f"it lacks {record.file}")
        binaries[record.name] = extract(archive, build.member(record.file), folder)
        binary = read_binary(binaries[record.name])
        _refuse(load_problems(binary, wanted.host.torch))
        if needed := sorted(left_behind.intersection(binary.libraries)):
            raise HipextError(f"{record.name} needs {join(needed)}, which is neither the project's nor auditwheel's")
        if record.name in plans:
            _refuse(_code_problems(record, binary, plans[record.name], manifest, wanted.host))
    _refuse(_generator_problems(manifest, wanted))
    # The new wheel is named for this torch. The manifest's `torch` and `toolkit` still say what built the binaries.
    return Prebuilt(replace(manifest, label=wanted.label), binaries, libraries)


def _check_record(archive: zipfile.ZipFile) -> None:
    for name in archive.namelist():
        with archive.open(name) as stream:
            while stream.read(2**20):
                pass


def accept(path: Path, wanted: Wanted, folder: Path) -> Prebuilt:
    """Unpacks the extensions of the best build into the folder, or raises the first reason against each."""
    with open_wheel(path, check_record=True) as archive:
        if not (builds := builds_of(archive)):
            raise HipextError("it has no hipext.json, so what it was built from is unknown")
        _check_record(archive)
        if not is_merged(builds):
            return _accept_build(archive, builds[0], wanted, folder)
        torch, reasons = wanted.host.torch, []
        builds.sort(key=lambda one: (one.manifest.backend != wanted.plan.backend, distance(one.manifest, torch)))
        for build in builds:
            try:
                return _accept_build(archive, build, wanted, folder)
            except HipextError as error:
                reasons.append(f"\n    {build.manifest.label}: {error}")
    raise HipextError(f"none of its builds fits:{''.join(reasons)}")
