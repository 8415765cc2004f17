"""Carrying out a plan."""

import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hipext import __version__
from hipext import _console as console
from hipext._compile.commands import Commands
from hipext._compile.explain import explain
from hipext._compile.generate import run_generators
from hipext._compile.graph import Graph, Product, Step
from hipext._compile.hip_clang import HipClang
from hipext._compile.inputs import LEAN_HEADERS, read_inputs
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
from hipext._host.files import digest_of
from hipext._host.includes import Scanner
from hipext._host.resources import usable_cores, usable_memory
from hipext._plan.inputs import FLAG_VARIABLES
from hipext._plan.model import Plan
from hipext._plan.planner import make_plan

_TOOLCHAINS: dict[str, type[Toolchain]] = {"cuda": Nvcc, "rocm": HipClang, "cpu": Toolchain}
_SLOW_SECONDS = 20
COMPILER_VARIABLES = (*FLAG_VARIABLES, "CC", "CXX", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH")


@dataclass(frozen=True)
class Built:
    plan: Plan
    """With the generated sources in it."""
    binaries: dict[str, Path]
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
) -> tuple[Graph, Built]:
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
    binaries = {name: workspace.folder / output for name, output in graph.products.items()}
    return graph, Built(plan, binaries, frozenset(read))


def _name_slowest(graph: Graph, compiled: Sequence[Step]) -> None:
    seconds = step_seconds(graph)
    for step in sorted(compiled, key=lambda step: -seconds.get(step.output, 0))[:3]:
        if step.inputs and seconds.get(step.output, 0) >= _SLOW_SECONDS:
            unit, header = step.inputs.unit, step.inputs.heavy_header
            cure = "; try lean-headers" if unit.language == "device" and header in LEAN_HEADERS else ""
            causes = [f"{len(unit.targets)} targets"] * (len(unit.targets) > 1) + [f"includes {header}{cure}"] * bool(
                header
            )
            console.say(
                f"slow: {step.title} took {seconds[step.output]:.0f} s" + f" ({', '.join(causes)})" * bool(causes)
            )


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
    cache = "".join(f", through {program}" for program in graph.toolchain.launcher[:1])
    total = sum(bool(step.inputs) for step in graph.steps.values())
    console.say(f"compiling {len(inputs)} of {total} files, {jobs.count} at a time{cache}")
    variables = graph.toolchain.thread_variables(jobs.threads)
    if failure := run_ninja(graph, pending, jobs.count, variables, verbose=verbose):
        step = failure.step
        message = explain(
            f"{step.title if step else 'the build'} failed:",
            failure.output,
            host,
            step.inputs if step else None,
            failure.status,
        )
        raise HipextError(f"{message}\nThe full log is {workspace.folder / 'build.log'}")
    _name_slowest(graph, pending)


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
        graph, built = _graph(project, settings, toolchain, plan, identity, product)
        _run(graph, plan, settings, verbose=verbose)
        yield built
