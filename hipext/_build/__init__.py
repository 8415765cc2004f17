"""One build, from a frozen request to its result. The backend, setuptools, the JIT and the commands all call this."""

import gc
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from hipext import _console as console
from hipext._archs.target import join
from hipext._build.prebuilt import prebuilt_for
from hipext._build.provenance import files_generated, files_read, predict_inputs
from hipext._compile.result import Compiled
from hipext._machine.facts import Host, require_linux
from hipext._machine.torch_search import GUESS
from hipext._plan.build_request import BuildRequest
from hipext._plan.facts import resolve_facts
from hipext._plan.model import Plan
from hipext._plan.planner import make_plan
from hipext._sources.scanner import Scanner
from hipext._system.files import replacing
from hipext._system.fingerprints import Fingerprint
from hipext._wheels.manifest import Manifest, make_manifest


@dataclass(frozen=True)
class BuildResult:
    plan: Plan
    binaries: dict[str, Path]
    """Below the request's `destination`."""
    manifest: Manifest | None = None
    """For a request with a package."""
    read: Mapping[str, Fingerprint] = field(default_factory=dict)
    """Every path that decided the result. Empty for a prebuilt wheel."""


def describe_host(host: Host, plan: Plan) -> Iterator[str]:
    yield f"torch {host.torch.version} in {host.torch.folder} ({host.torch.origin})"
    if plan.needs_toolkit and host.toolkit and host.vendor:
        yield f"{host.vendor.title} {host.toolkit.version} in {host.toolkit.root} ({host.toolkit.origin})"
    if plan.request:
        yield f"targets asked for: {plan.request}"


def _announce(request: BuildRequest, plan: Plan) -> None:
    lines = list(describe_host(request.host, plan))
    for line in lines:
        console.say(line)
    for extension in plan.extensions:
        console.say(f"{extension.name}: {join(extension.targets or ['host code'])}")
    for skipped in plan.skipped:
        console.say(f"{skipped.name} is skipped: {skipped.reason}")
    for notice in plan.notices:
        console.notice(notice)
    if request.package and request.host.torch.origin.startswith(GUESS):  # Front ends show warnings, and hide the rest.
        warnings.warn(f"hipext builds {request.package.name} for {lines[0]}", stacklevel=1)


def _deliver(request: BuildRequest, binaries: Mapping[str, Path]) -> dict[str, Path]:
    delivered = {name: request.destination / request.files[name] for name in binaries}
    for name, path in delivered.items():
        with replacing(path) as temporary:
            shutil.copyfile(binaries[name], temporary)
            temporary.chmod(0o755)
    return delivered


def _compile(request: BuildRequest, plan: Plan, scanner: Scanner) -> tuple[Compiled, dict[str, Path]]:
    if not plan.extensions:
        return Compiled(plan, {}, {}, frozenset()), {}
    # A front end starts a process for each hook, and most hooks compile nothing.
    from hipext._build.verify import verify
    from hipext._compile.build import compiling

    with compiling(request, plan, scanner) as compiled:
        verify(request, compiled)
        return compiled, _deliver(request, compiled.binaries)


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """A large project's files become millions of lasting objects, which Python would search for cycles many times."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _build_package(request: BuildRequest, plan: Plan, scanner: Scanner) -> BuildResult:
    inputs = predict_inputs(request, plan, scanner)
    with prebuilt_for(request, plan, inputs) as prebuilt:
        if prebuilt:
            return BuildResult(plan, _deliver(request, prebuilt.binaries), prebuilt.manifest)
    compiled, binaries = _compile(request, plan, scanner)
    read, generated = files_read(request, compiled, inputs), files_generated(request, compiled)
    manifest = make_manifest(request, compiled.plan, inputs, read, generated)
    return BuildResult(compiled.plan, binaries, manifest, compiled.read)


def plan_for(request: BuildRequest) -> Plan:
    return make_plan(request.project, request.settings, resolve_facts(request.host, request.settings, request.gpus))


def build(request: BuildRequest) -> BuildResult:
    require_linux()
    plan, scanner = plan_for(request), Scanner(request.host.tree)
    _announce(request, plan)
    if request.package:
        with _collecting_rarely():  # The JIT runs in the user's process, so it leaves the collector alone.
            return _build_package(request, plan, scanner)
    compiled, binaries = _compile(request, plan, scanner)
    return BuildResult(compiled.plan, binaries, read=compiled.read)
