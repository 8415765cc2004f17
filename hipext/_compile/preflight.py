"""Faults that would otherwise show late: a broken toolchain, a missing library, a missing header."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from hipext._cache import remembered
from hipext._compile.explain import explain
from hipext._compile.graph import Graph
from hipext._compile.inputs import Inputs
from hipext._compile.ninja_file import Step, StepError
from hipext._system.process import probe

_MOST_PREPROCESSED = 16
_TRIALS = {
    "c": "#include <math.h>\n",
    "c++": "#include <cstdlib>\n",
    "device": "#include <cstdlib>\n__global__ void trial(float* x) { *x = expf(*x); }\n",
}
_NEEDS_THE_OBJECTS = re.compile(r"--hip-link|-(defsym|require-defined|no-undefined-version)")


def _run(graph: Graph, command: Sequence[str], headline: str, step: Step | None = None) -> bool:
    """`step` is the one whose failure this would be."""
    host, workspace = graph.toolchain.host, graph.toolchain.workspace
    result = probe(command, environ=graph.toolchain.ambient.environ, cwd=workspace.folder)
    if result.returncode:
        output = workspace.restore_names(result.stderr).splitlines()
        raise StepError(
            *explain(headline, output, host, step.inputs if step else None, can_edit=graph.can_edit), step, output
        )
    return True


def _try_compilers(graph: Graph, pending: Sequence[Inputs]) -> None:
    """A few lines, with the project's flags, since those can choose the host compiler."""
    for one in {(one.unit.language, one.unit.options.flags): one for one in pending}.values():
        unit = replace(one.unit, targets=one.unit.targets[:1])
        command = graph.commands.compile(replace(one, unit=unit, headers=replace(one.headers, forced_includes=())))
        suffix = {"c": "c", "c++": "cpp", "device": "cu"}[unit.language]
        source = graph.toolchain.workspace.write(f"support/trial.{suffix}", _TRIALS[unit.language])
        command += ["-c", source, "-o", "support/trial.o"]
        toolkit = graph.toolchain.host.toolkit
        compiler = toolkit.compiler if toolkit and unit.language == "device" else command[0]
        headline = f"{compiler} cannot compile a few lines with the flags of {one.extension.name}:"
        key = [graph.identity, unit.language, unit.options.flags, command[0]]
        remembered("trials", key, lambda: _run(graph, command, headline))  # noqa: B023


def _try_links(graph: Graph, pending: Sequence[Step]) -> None:
    for name, output in graph.products.items():
        step = graph.steps[output]
        if step in pending and not any(map(_NEEDS_THE_OBJECTS.search, step.arguments)):
            _run(graph, [*step.arguments, "-shared", "-o", "support/trial.so"], f"{name} cannot be linked:")


def _try_headers(graph: Graph, compiles: Sequence[Step], jobs: int) -> None:
    """Preprocess enough files to open every outside header, so that the last file does not fail after an hour."""

    def preprocess(step: Step) -> None:
        assert step.inputs
        unit, outside = step.inputs.unit, sorted(step.inputs.closure.external)
        only = graph.toolchain.preprocess_only() if unit.language == "device" else ["-E"]
        command = [*step.arguments, *only, step.source, "-o", os.devnull]
        headline = f"{unit.source} cannot be compiled:"
        remembered("headers", [graph.identity, unit.source, outside], lambda: _run(graph, command, headline, step))

    opened: dict[str, set[str]] = defaultdict(set)
    chosen = []
    for step in compiles[jobs:]:
        assert step.inputs
        if not step.inputs.closure.external <= opened[step.inputs.unit.language]:
            opened[step.inputs.unit.language] |= step.inputs.closure.external
            chosen.append(step)
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(preprocess, chosen[-_MOST_PREPROCESSED:]))


def _try_suspects(graph: Graph, compiles: Sequence[Step]) -> None:
    """The text cannot tell whether PTX is ever instantiated, so the quickest file that reaches some goes first."""
    suspects = [(step.inputs.cost, step.output) for step in compiles if step.inputs and step.inputs.is_suspect]
    if suspects:
        step = graph.steps[min(suspects)[1]]
        assert step.inputs
        unit = replace(step.inputs.unit, targets=step.inputs.unit.targets[:1])
        command = graph.commands.compile(replace(step.inputs, unit=unit))
        command += ["--offload-device-only", "-c", step.source, "-o", "support/trial.o"]
        headline = f"{unit.source} cannot be compiled:"
        remembered("suspects", [graph.identity, unit.source], lambda: _run(graph, command, headline, step))


def preflight(graph: Graph, pending: Sequence[Step], jobs: int) -> None:
    compiles = [step for step in pending if step.inputs]
    if compiles:
        _try_compilers(graph, [step.inputs for step in compiles if step.inputs])
        _try_links(graph, pending)
    # With few rounds of compiles, the real build reaches every file soon enough.
    if len(compiles) > 3 * jobs:
        _try_headers(graph, compiles, jobs)
        _try_suspects(graph, compiles)
