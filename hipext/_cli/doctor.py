"""`hipext doctor`."""

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from packaging.specifiers import SpecifierSet

from hipext import __version__
from hipext import _console as console
from hipext._archs.target import Target, join, served_gpus
from hipext._build import build
from hipext._cache import cache_folder
from hipext._cache.pruning import entries_in, size_of, size_text
from hipext._cli.common import Report, add_settings, given_settings
from hipext._config.model import BACKENDS, Extension, Project
from hipext._config.settings import Settings, read_settings
from hipext._conformance.self_test import Result, self_test
from hipext._conformance.suite import THREADS
from hipext._errors import HipextError
from hipext._machine.compilers import find_compiler, find_launcher, python_headers
from hipext._machine.facts import PROBES, Host, require_linux
from hipext._machine.resources import usable_cores, usable_memory
from hipext._machine.rocm_packages import aten_headers_cure
from hipext._machine.torch_install import release_of
from hipext._machine.torch_search import find_torch
from hipext._owner.install.journal import journals
from hipext._owner.install.unfit import unfit_packages
from hipext._plan.build_request import BuildRequest
from hipext._sources.tree import Tree
from hipext._system.process import probe
from hipext._variables import BINARY_VARIABLES
from hipext._wheels.prebuilt.fetch import redact

_SHOWN = (*BINARY_VARIABLES, "HSA_OVERRIDE_GFX_VERSION", "MAX_JOBS", "NVCC_THREADS")
_SHOWN_DIFFERENCES = 3


class _Advice(HipextError):
    """Builds work, and could work better."""


class _Checks:
    """Each returns what it found, or raises what is wrong and the cure."""

    def __init__(self, settings: Settings, scratch: Path) -> None:
        self._settings, self._tree = settings, Tree(scratch, scratch / "build")

    @cached_property
    def _host(self) -> Host:
        torch = find_torch(self._settings.torch, os.environ, "your-package", SpecifierSet())
        return Host(torch, torch.backend, os.environ, self._tree)

    def system(self) -> str:
        require_linux()
        python_headers()
        return f"hipext {__version__}, Python {platform.python_version()} ({sys.executable}), {platform.platform()}"

    def torch(self) -> str:
        torch = self._host.torch
        abi = "" if torch.cxx11_abi else ", old C++ ABI"
        return f"{torch.version} for {torch.backend}{abi}, in {torch.folder} ({torch.origin})"

    def toolkit(self) -> str:
        toolkit = self._host.toolkit_search
        if isinstance(toolkit, HipextError):
            raise toolkit
        if not toolkit:
            return "none is needed for a CPU torch"
        found = f"{toolkit.version} in {toolkit.root} ({toolkit.origin}): {toolkit.identity}"
        advice = list(toolkit.notices)
        if self._host.backend == "rocm" and (cure := aten_headers_cure(toolkit)):
            advice.append(f"Device files that include ATen's headers will not compile. {cure}")
        if advice:
            raise _Advice("\n".join([found, *advice]))
        return found

    def compiler(self) -> str:
        return find_compiler("CXX", os.environ).identity

    def gpus(self) -> str:
        host = self._host
        visible = {name: gpus for name, probes in PROBES.items() if (gpus := probes.gpus(os.environ, host.torch))}
        found = join(gpu for gpus in visible.values() for gpu in gpus)
        if not visible:
            return "none is visible, so builds take the project's allowlist"
        if host.backend not in visible:
            raise _Advice(f"{found}. This torch is for {host.backend}: install one for {join(visible)} to use them.")
        if host.torch_targets and not served_gpus(host.gpus, host.torch_targets, release_of(host.toolkit_version)):
            raise _Advice(
                f"{found}. torch itself has code for {join(host.torch_targets)} only: install one that serves them."
            )
        return found

    def cache(self) -> str:
        if launcher := find_launcher(self._settings.launcher, os.environ):
            return (probe([launcher[0], "--version"]).stdout.splitlines() or [launcher[0]])[0]
        raise _Advice("none. Install ccache, and a reinstall takes seconds.")

    def storage(self) -> str:
        size, limit = size_text(sum(map(size_of, entries_in(cache_folder())))), size_text(self._settings.cache_limit)
        return f"{size} of at most {limit} in {cache_folder()}; `hipext clean` empties it"

    def memory(self) -> str:
        found = f"{(gigabytes := usable_memory() / 2**30):.1f} GB free, {usable_cores()} cores"
        if gigabytes < 3:
            raise _Advice(f"{found}. One file with torch/extension.h takes 3 GB: free some, or raise the limit.")
        return found

    def trial(self) -> str:
        host, root = self._host, self._tree.root
        (root / "host.cpp").write_text("#include <c10/macros/Macros.h>\n", encoding="utf-8")
        (root / "device.cu").write_text(
            "#include <c10/macros/Macros.h>\n__global__ void trial() {}\n", encoding="utf-8"
        )
        project = Project(extensions=(Extension(name="trial", sources=("host.cpp", "device.cu"), backends=BACKENDS),))
        targets: tuple[Target, ...] = ()
        if host.vendor:
            targets = host.gpus or (host.vendor.usual[1],)  # Any will do, where there is no GPU.
        settings = replace(self._settings, archs=join(targets) if targets else None, launcher="none")
        request = BuildRequest(
            project=project, settings=settings, host=host, destination=root, files={"trial": "trial.so"}, verbose=False
        )
        with console.quiet():
            build(request)
        return f"a small extension compiles and links for {join(targets or ['the CPU'])}"

    def packages(self) -> str:
        if killed := next((one.site for one in journals() if one.is_unfinished), None):
            raise HipextError(f"an install into {killed} is unfinished. If it was killed, run it again.")
        if self._settings.torch or not find_spec("torch"):
            return "none is checked, since the torch is not this Python's"
        if lines := list(unfit_packages(self._tree.root)):
            raise _Advice("\n".join(lines))
        return "all that use torch fit it"

    def self_test(self, earlier: list[dict[str, str]]) -> dict[str, str]:
        try:
            if problem := next((row["name"] for row in earlier if row["status"] == "problem"), None):
                return {"name": "self-test", "status": "skipped", "detail": f"see {problem}"}
            results = list(self_test(self._host, self._settings))
        except HipextError as error:
            return {"name": "self-test", "status": "problem", "detail": str(error)}
        status = "ok" if all(result.agrees for result in results) else "problem"
        return {"name": "self-test", "status": status, "detail": "\n".join(_self_test_lines(results))}

    def variables(self) -> str:
        shown = (
            name
            for name in sorted(os.environ)
            if name in _SHOWN or name.startswith("HIPEXT_") or name.endswith("VISIBLE_DEVICES")
        )
        return "\n".join(f"{name}={' '.join(map(redact, os.environ[name].split()))}" for name in shown) or "none is set"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, ["torch", "launcher"])
    parser.add_argument(
        "--self-test",
        action="store_true",
        help="run small CUDA programs on this GPU, and compare with NVIDIA's results",
    )


def _self_test_lines(results: list[Result]) -> Iterator[str]:
    for result in results:
        if result.failure:
            yield f"{result.program}: no values: {result.failure}"
        elif result.differences:
            yield f"{result.program}: {len(result.differences)} of {result.rows} rows differ"
            yield from (f"  {line}" for line in result.differences[:_SHOWN_DIFFERENCES])
    agreeing = [result for result in results if result.agrees]
    rows = sum(result.rows for result in agreeing)
    yield f"{len(agreeing)} of {len(results)} programs give NVIDIA's results, in {rows} rows of {THREADS} values"


def run(arguments: argparse.Namespace) -> Report:
    rows: list[dict[str, str]] = []
    with tempfile.TemporaryDirectory(prefix="hipext-doctor-") as scratch:
        checks = _Checks(read_settings(given_settings(arguments), os.environ), Path(scratch).resolve())
        steps: list[Callable[[], str]] = [checks.system, checks.torch, checks.toolkit, checks.compiler, checks.gpus]
        steps += [checks.cache, checks.storage, checks.memory, checks.trial, checks.packages, checks.variables]
        for step in steps:
            try:
                status, detail = "ok", step()
            except HipextError as problem:
                status, detail = "advice" if isinstance(problem, _Advice) else "problem", str(problem)
            if earlier := next((row["name"] for row in rows if row["detail"] == detail), None):
                status, detail = "skipped", f"see {earlier}"
            rows.append({"name": step.__name__, "status": status, "detail": detail})
        if arguments.self_test:
            rows.append(checks.self_test(rows))
    lines = [f"{row['name']:<10} {row['status']:<8} " + row["detail"].replace("\n", "\n" + " " * 20) for row in rows]
    return Report({"checks": rows}, lines, failed=any(row["status"] == "problem" for row in rows))
