"""Carrying out a plan."""

import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

from hipext import __version__
from hipext import _console as console
from hipext._compile.commands import Commands
from hipext._compile.explain import explain, slowest
from hipext._compile.generate import run_generators
from hipext._compile.graph import Graph, Product
from hipext._compile.hip_clang import HipClang
from hipext._compile.inputs import read_inputs
from hipext._compile.jobs import fit_jobs
from hipext._compile.layout import Layout
from hipext._compile.nvcc import Nvcc
from hipext._compile.preflight import preflight
from hipext._compile.runner import pending_steps, run_ninja, step_seconds
from hipext._compile.stage import stage
from hipext._compile.toolchain import INCLUDE, Toolchain
from hipext._compile.workspace import open_workspace
from hipext._config.model import Project
from hipext._config.settings import Settings
from hipext._errors import HipextError
from hipext._host.compilers import Compiler, find_compiler, find_launcher, python_headers
from hipext._host.facts import Host
from hipext._host.files import digest_of, stamp_of, write_if_changed
from hipext._host.includes import Scanner
from hipext._host.resources import usable_cores, usable_memory
from hipext._plan.model import Plan
from hipext._plan.planner import make_plan
from hipext._variables import COMPILER_VARIABLES

_TOOLCHAINS: dict[str, type[Toolchain]] = {"cuda": Nvcc, "rocm": HipClang, "cpu": Toolchain}


@dataclass(frozen=True)
class Built:
    plan: Plan
    """With the generated sources in it."""
    binaries: dict[str, Path]
    new: frozenset[str]
    """The extensions that this build linked. An earlier build has checked the others."""
    read: frozenset[str]
    """The project's files that went in, and the paths at which a new file would change the result."""


def require_linux() -> None:
    if sys.platform != "linux":
        raise HipextError(f"hipext compiles on Linux only so far, and this is {sys.platform}. Sdists work anywhere.")


def _identity(host: Host, cxx: Compiler) -> str:
    headers = [path.read_text(encoding="utf-8") for path in sorted(INCLUDE.rglob("*.h"))]
    variables = [host.environ.get(name, "") for name in COMPILER_VARIABLES]
    python = [sysconfig.get_config_var("SOABI"), sys.hexversion]
    toolkit = host.toolkit and host.toolkit.identity
    return digest_of(__version__, headers, host.backend, host.torch.identity, toolkit, cxx.identity, python, variables)


def _graph(
    project: Project, settings: Settings, toolchain: Toolchain, plan: Plan, identity: str, product: Product
) -> tuple[Graph, Plan, frozenset[str]]:
    """Also gives the plan with its generated sources, and the paths that the result depends on."""
    host, workspace = toolchain.host, toolchain.workspace
    if generated := run_generators(plan, workspace.folder, host):
        plan = make_plan(project, settings, host, generated)
    workspace.link(".torch", host.torch.folder)
    foreign = [host.torch.folder, python_headers(), *host.wheel_folders("include")]
    if host.toolkit:
        workspace.link(".toolkit", host.toolkit.root)
        foreign += host.toolkit.include_dirs
    scanner = Scanner(host.tree)
    inputs = read_inputs(plan, host.tree, generated, scanner, foreign)
    layout = Layout(workspace, host.tree, generated.values(), inputs)
    if toolchain.hipifies:
        stage([one for one in inputs if one.unit.options.hipify], layout, workspace, scanner, host.torch)
    graph = Graph(toolchain, Commands(toolchain, layout), identity)
    graph.add(plan.extensions, inputs, product)
    graph.write()
    read = {path for one in inputs for path in one.closure.files} | scanner.absent
    read.update(path for step in graph.steps.values() if step.objects for path in step.reads)
    return graph, plan, frozenset(read)


def _is_as_left(binary: Path) -> bool:
    mark = binary.with_suffix(".stamp")
    return mark.is_file() and mark.read_bytes() == str(stamp_of(binary)).encode()


def _run(graph: Graph, plan: Plan, settings: Settings, *, verbose: bool) -> None:
    host, workspace = graph.toolchain.host, graph.toolchain.workspace
    if not (pending := pending_steps(graph)):
        console.say("nothing to compile")
        return
    inputs = [step.inputs for step in pending if step.inputs]
    jobs = fit_jobs(inputs, settings.jobs, plan.memory_per_job, host.environ, usable_cores(), usable_memory())
    if jobs.notice:
        console.notice(jobs.notice)
    preflight(graph, pending, jobs.count)
    cache = f", through {graph.toolchain.launcher[0]}" if graph.toolchain.launcher else ""
    total = sum(bool(step.inputs) for step in graph.steps.values())
    console.say(f"compiling {len(inputs)} of {total} files, {jobs.count} at a time{cache}")
    variables = graph.toolchain.thread_variables(jobs.threads)
    if failure := run_ninja(graph, pending, jobs.count, variables, verbose=verbose):
        title, failed = (failure.step.title, failure.step.inputs) if failure.step else ("the build", None)
        message = explain(f"{title} failed:", failure.output, host, failed, failure.status)
        raise HipextError(f"{message}\nThe full log is {workspace.folder / 'build.log'}")
    for line in slowest(pending, step_seconds(graph)):
        console.say(line)


@contextmanager
def building(
    project: Project, settings: Settings, host: Host, plan: Plan, *, product: Product = "module", verbose: bool = True
) -> Iterator[Built]:
    """The binaries stay as they are until the context is left."""
    require_linux()
    if plan.needs_toolkit and isinstance(host.toolkit_search, HipextError):
        raise host.toolkit_search
    cxx = find_compiler("CXX", host.environ)
    identity, launcher = _identity(host, cxx), find_launcher(settings.launcher, host.environ)
    targets = sorted({str(target) for extension in plan.extensions for target in extension.targets})
    folder = host.tree.build_base / f"{host.backend}-{digest_of(identity, targets, settings.debug)[:12]}"
    with open_workspace(folder, host.tree.root) as workspace:
        toolchain = _TOOLCHAINS[host.backend](host, workspace, cxx, settings.debug, launcher)
        graph, plan, read = _graph(project, settings, toolchain, plan, identity, product)
        binaries = {name: folder / output for name, output in graph.products.items()}
        for binary in filterfalse(_is_as_left, binaries.values()):
            binary.unlink(missing_ok=True)  # ninja would trust a damaged one, for its newer time.
        _run(graph, plan, settings, verbose=verbose)
        new = {name: binary for name, binary in binaries.items() if not _is_as_left(binary)}
        yield Built(plan, binaries, frozenset(new), read)
        for binary in new.values():
            write_if_changed(binary.with_suffix(".stamp"), str(stamp_of(binary)))
