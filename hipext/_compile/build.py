"""Carrying out a plan."""

import os
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from hipext import __version__
from hipext import _console as console
from hipext._cache import prune_cache
from hipext._cache.pruning import prune
from hipext._compile.analyses import Analyses
from hipext._compile.commands import Commands
from hipext._compile.editor import write_compile_commands
from hipext._compile.empty_kernels import empty_kernels, list_for_the_launches
from hipext._compile.explain import explain, slowest
from hipext._compile.generate import output_digests, run_generators
from hipext._compile.graph import Graph
from hipext._compile.helper import arrange as helper
from hipext._compile.hip_clang import HipClang
from hipext._compile.inputs import InputReader, Inputs, reached_files
from hipext._compile.jobs import fit_jobs
from hipext._compile.layout import Layout
from hipext._compile.ninja_file import Step, StepError, ninja_file
from hipext._compile.nvcc import Nvcc
from hipext._compile.old_interfaces import with_old_interfaces
from hipext._compile.own_headers import own_headers, own_headers_digest
from hipext._compile.preflight import preflight
from hipext._compile.profiles import Fallbacks
from hipext._compile.record import Record
from hipext._compile.recorder import Recorder
from hipext._compile.repairs import Repairs
from hipext._compile.result import EDITED, Compiled
from hipext._compile.runner import run_ninja, step_seconds
from hipext._compile.stage import stage, translation_digest
from hipext._compile.toolchain import INCLUDE, Toolchain
from hipext._compile.workspace import Workspace, open_workspace
from hipext._errors import HipextError, diagnosis_of
from hipext._machine.compilers import Compiler, find_compiler, find_launcher, python_headers, system_header_folders
from hipext._machine.facts import Host, require_linux
from hipext._machine.resources import usable_cores, usable_memory
from hipext._plan.ambient import Ambient
from hipext._plan.build_request import BuildRequest
from hipext._plan.facts import resolve_facts
from hipext._plan.headers import Predictor
from hipext._plan.model import Plan
from hipext._plan.planner import make_plan
from hipext._sources.scanner import Scanner
from hipext._sources.tree import Tree, is_inside
from hipext._system.files import digest_of
from hipext._system.fingerprints import ABSENT, Fingerprint, was_written_since
from hipext._translate.profile import PROFILE
from hipext._variables import COMPILER_VARIABLES

_TOOLCHAINS: dict[str, type[Toolchain]] = {"cuda": Nvcc, "rocm": HipClang, "cpu": Toolchain}


def _identity(host: Host, cxx: Compiler, ambient: Ambient) -> str:
    variables = [ambient.environ.get(name, "") for name in COMPILER_VARIABLES]
    python = [sysconfig.get_config_var("SOABI"), sys.hexversion]
    compilers = [host.toolkit and host.toolkit.identity, cxx.identity, cxx.script]
    own = [own_headers_digest(), translation_digest() if host.backend == "rocm" else ""]
    return digest_of(__version__, own, host.backend, host.torch.identity, compilers, python, variables)


def _link_foreign_folders(host: Host, workspace: Workspace, include: Path) -> list[str]:
    """Gives the header folders of hipext, torch, the toolkit and Python."""
    workspace.link(".hipext", include, stands_for=str(INCLUDE))
    workspace.link(".torch", host.torch.folder)
    workspace.link(".python", python_headers())
    folders = [INCLUDE, include, host.torch.folder, *host.recipe.include_dirs, python_headers()]
    folders += host.wheel_folders("include")
    if host.toolkit:
        workspace.link(".toolkit", host.toolkit.root)
        folders += host.toolkit.include_dirs
    return list(map(str, folders))


class _Build:
    def __init__(
        self, request: BuildRequest, toolchain: Toolchain, scanner: Scanner, identity: str, foreign: list[str]
    ) -> None:
        self._request, self._toolchain, self._scanner, self._identity = request, toolchain, scanner, identity
        self._host, self._workspace = toolchain.host, toolchain.workspace
        self._installed = [*foreign, *(system := system_header_folders(toolchain.cxx))]
        predictor = Predictor(scanner, foreign, toolchain.ambient)
        # A debugger may be asked about any of torch's functions.
        may_be_lean = request.settings.lean_headers and not request.settings.debug
        self._reader = InputReader(predictor, toolchain.ambient, foreign, system, may_be_lean=may_be_lean)
        path = self._workspace.folder / "record.json"
        self._record = Record(path, scanner.snapshot, self._workspace.path_of, forget=request.force)
        self._unrecorded: set[str] = set()
        self._analyses = Analyses(request, self._workspace.folder)
        self._fallbacks = Fallbacks(self._workspace.folder)
        self._repairs = Repairs(self._workspace, scanner)

    def _graph(self, plan: Plan, generated: Mapping[str, Tree], inputs: Sequence[Inputs]) -> Graph:
        toolchain = self._toolchain
        layout = Layout(self._workspace, self._host.tree, generated.values(), inputs)
        if toolchain.hipifies:
            hipified = [one for one in inputs if one.unit.options.hipify]
            analyses = list(self._analyses.of.values())
            stage(hipified, layout, self._workspace, self._scanner, self._host, analyses, self._repairs)
        graph = Graph(toolchain, Commands(toolchain, layout, inputs), self._identity, self._request.policy.can_edit)
        graph.add(plan.extensions, inputs, self._request.product)
        graph.remove_other_objects()
        return graph

    def _pending(self, graph: Graph) -> list[Step]:
        current = self._record.keep_current({output: step.key for output, step in graph.steps.items()})
        pending: dict[str, Step] = {}
        for output, step in graph.steps.items():  # A link comes after its objects.
            if output not in current or any(name in pending for name in step.objects):
                pending[output] = step
        self._record.save()
        if self._request.package:
            write_compile_commands(graph, has_changed=bool(pending), is_part=bool(self._request.part))
        helper.arrange(graph, list(pending.values()), precompiles=self._request.settings.precompiled_headers)
        self._workspace.write("build.ninja", ninja_file(graph.steps.values(), pending))
        return [graph.steps[output] for output in pending]

    def _run(self, graph: Graph, pending: Sequence[Step], recorder: Recorder, memory_per_job: int | None) -> None:
        host, request, launcher = self._host, self._request, self._toolchain.launcher
        inputs = [step.inputs for step in pending if step.inputs]
        jobs = fit_jobs(inputs, request.settings.jobs, memory_per_job, host.environ, usable_cores(), usable_memory())
        if jobs.notice:
            console.notice(jobs.notice)
        preflight(graph, pending, jobs.count)
        cache = f", through {launcher[0]}" if launcher else ""
        total = sum(bool(step.inputs) for step in graph.steps.values())
        console.say(f"compiling {len(inputs)} of {total} files, {jobs.count} at a time{cache}")
        variables = dict(self._toolchain.thread_variables(jobs, inputs))
        if request.force:
            variables |= {"CCACHE_RECACHE": "1", "SCCACHE_RECACHE": "1"}
        recorder.prepare(pending)
        failure = run_ninja(graph, pending, jobs.count, variables, recorder.finished, verbose=request.verbose)
        helper.report(graph)
        prune(host.tree.build_base, request.settings.cache_limit)
        prune_cache(request.settings.cache_limit)
        if failure:
            title, failed = (failure.step.title, failure.step.inputs) if failure.step else ("the build", None)
            message, diagnosis = explain(
                f"{title} failed:", failure.output, host, failed, failure.status, can_edit=request.policy.can_edit
            )
            message += f"\nThe full log is {self._workspace.folder / 'build.log'}"
            raise StepError(message, diagnosis, failure.step, failure.output)
        for line in slowest(pending, step_seconds(graph), can_edit=request.policy.can_edit):
            console.say(line)

    def _compile(self, plan: Plan, graph: Graph, read: Sequence[Inputs]) -> bool:
        """Gives whether that is the end of it."""
        if not (pending := self._pending(graph)):
            console.say("nothing to compile")
            return True
        recorder = Recorder(graph, self._record, self._scanner, self._installed)
        try:
            self._run(graph, pending, recorder, plan.memory_per_job)
        except StepError as error:
            if not error.inputs or not self._toolchain.hipifies:
                if recorder.has_learned:
                    return False
                raise
            recorder.failed(error.inputs, error.output)
            if recorder.has_learned:
                return False
            if error.inputs.unit.options.hipify and self._repairs.try_for(error.inputs, error.output):
                console.say(f"{error.inputs.unit.source} has code that only nvcc takes; its copy is edited for clang")
                return False
            # A compiler that was killed, or a full disk, says nothing against the code.
            obstacle, reason, _ = diagnosis_of(error)
            is_of_the_code = obstacle != "your set-up" and any("error: " in line for line in error.output)
            may_fall_back = is_of_the_code and self._analyses.profile_of(error.inputs.extension) == PROFILE
            if may_fall_back and self._fallbacks.try_for(graph, error.inputs, reason, read):
                return False
            raise
        self._unrecorded = recorder.unrecorded
        return not recorder.has_learned

    def _has_listed_empty_kernels(self, plan: Plan, graph: Graph) -> bool:
        has_changed = False
        for extension in plan.extensions if self._toolchain.hipifies else ():
            symbols = empty_kernels(
                graph, extension, self._analyses.of[extension.name], self._analyses.profile_of(extension)
            )
            self._analyses.refuse_empty_kernels(extension, symbols)
            has_changed |= list_for_the_launches(graph, extension, symbols)
        return has_changed

    def run(self, planned: Plan, generated: Mapping[str, Tree]) -> tuple[Plan, Graph, list[Inputs]]:
        """Goes round again when a compiler has shown something that changes the commands."""
        while True:
            read = self._reader.read(planned, generated, self._record.learned)
            plan, inputs = planned, read
            if self._toolchain.hipifies:
                plan, inputs = self._analyses.apply(plan, read, self._fallbacks.among(read))
            if self._request.policy.has_shims:
                inputs = with_old_interfaces(inputs, is_translated=self._toolchain.hipifies)
            graph = self._graph(plan, generated, inputs)
            if self._compile(plan, graph, read) and not self._has_listed_empty_kernels(plan, graph):
                return plan, graph, inputs

    def read(self, inputs: Sequence[Inputs]) -> dict[str, Fingerprint]:
        workspace, snapshot = self._workspace, self._scanner.snapshot
        paths = {workspace.origin_of(name) for name in self._record.files()} | reached_files(inputs)
        paths |= self._unrecorded | self._scanner.absent | {path for one in inputs for path in one.named_by_flags}
        read = {}
        for path in paths:
            if not is_inside(path, [workspace.folder]):
                snapshot.digest(path)
                was_found = path in self._scanner.absent and os.path.isfile(path)
                read[path] = EDITED if was_found or path in self._unrecorded else snapshot.seen[path]
        if any(one.closure.has_unseen_files for one in inputs):
            read[str(workspace.folder)] = EDITED  # So nobody takes the result for up to date.
        return read


@contextmanager
def compiling(request: BuildRequest, plan: Plan, scanner: Scanner) -> Iterator[Compiled]:
    """The binaries stay as they are until the context is left."""
    require_linux()
    host, settings = request.host, request.settings
    if plan.needs_toolkit and isinstance(host.toolkit_search, HipextError):
        raise host.toolkit_search
    cxx, ambient = find_compiler("CXX", host.environ), Ambient(host.environ, os.getcwd())
    identity, launcher = _identity(host, cxx, ambient), find_launcher(settings.launcher, host.environ)
    targets = sorted({str(target) for extension in plan.extensions for target in extension.targets})
    key = [identity, targets, settings.debug, request.part]
    has_generators = plan.has_generators
    if has_generators:  # They may write into the project too, so nothing that was read before them holds.
        scanner = Scanner(host.tree)
    with (
        open_workspace(host.backend, key, scanner) as workspace,
        own_headers() as include,
    ):
        started, generated = time.time_ns(), {}
        if has_generators:
            generated = run_generators(plan, workspace.folder, host)
            host.tree.forget()
            plan = make_plan(request.project, settings, resolve_facts(host, settings, request.gpus), generated)
        toolchain = _TOOLCHAINS[host.backend](host, workspace, cxx, settings.debug, launcher, ambient)
        build = _Build(request, toolchain, scanner, identity, _link_foreign_folders(host, workspace, include))
        plan, graph, inputs = build.run(plan, generated)
        read = build.read(inputs)
        for folder in host.tree.walked:
            scanner.snapshot.digest(folder)
            read[folder] = EDITED if was_written_since(folder, started) else scanner.snapshot.seen[folder]
        written = frozenset(
            path
            for path, fingerprint in read.items()
            if has_generators and fingerprint not in (EDITED, Fingerprint(ABSENT)) and was_written_since(path, started)
        )
        binaries = {name: workspace.folder / output for name, output in graph.products.items()}
        yield Compiled(plan, binaries, read, written, output_digests(set(generated.values()), host))
