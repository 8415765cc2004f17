"""Running ninja, and reading what it prints."""

import os
import re
import select
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field

from hipext._compile.graph import Graph
from hipext._compile.ninja_file import Step
from hipext._compile.progress import Progress
from hipext._errors import HipextError
from hipext._host.compilers import find_ninja
from hipext._host.process import last_line, probe, supervised

_UNSET = ("LD_RUN_PATH", "MAKEFLAGS", "CCACHE_DEPEND")
_STATUS = "hipext-step "
_STATUS_LINE = re.compile(r"^hipext-step (\S+)$", re.MULTILINE)


@dataclass
class Failure:
    step: Step | None
    status: str = ""
    output: list[str] = field(default_factory=list)


def pending_steps(graph: Graph) -> list[Step]:
    host, folder = graph.toolchain.host, graph.toolchain.workspace.folder
    result = probe([find_ninja(host.environ), "-n"], environ={**host.environ, "NINJA_STATUS": _STATUS}, cwd=folder)
    if result.returncode:
        raise HipextError(f"ninja cannot read {folder / 'build.ninja'}: {last_line(result.stdout + result.stderr)}")
    outputs = set(_STATUS_LINE.findall(result.stdout))
    return [step for step in graph.steps.values() if step.output in outputs]


def _ninja(graph: Graph, jobs: int, variables: Mapping[str, str]) -> AbstractContextManager[subprocess.Popen[bytes]]:
    host, folder = graph.toolchain.host, graph.toolchain.workspace.folder
    sloppiness = [host.environ.get("CCACHE_SLOPPINESS"), "include_file_mtime", "include_file_ctime"]
    environ = {
        **{name: value for name, value in host.environ.items() if name not in _UNSET},
        "CCACHE_SLOPPINESS": ",".join(filter(None, sloppiness)),  # Staged and unpacked files are always new.
        "CCACHE_NODEPEND": "1",  # That mode trusts the depfile, which leaves out the system's headers.
        "NINJA_STATUS": _STATUS,
        "LC_ALL": "C",
        "PWD": str(folder),
        **variables,
    }
    command = [find_ninja(host.environ), f"-j{jobs}"]
    return supervised(command, cwd=folder, env=environ, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def _lines(process: subprocess.Popen[bytes], progress: Progress) -> Iterator[str]:
    assert process.stdout
    rest = b""
    while True:
        if not select.select([process.stdout], [], [], 1)[0]:
            progress.tick()
            continue
        if not (chunk := os.read(process.stdout.fileno(), 65536)):
            return
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line.decode(errors="replace") for line in lines)


def run_ninja(
    graph: Graph, pending: Sequence[Step], jobs: int, variables: Mapping[str, str], *, verbose: bool
) -> Failure | None:
    """Returns the first failure. Everything that is printed also goes into `build.log`, with the commands."""
    workspace = graph.toolchain.workspace
    failures: list[Failure] = []
    step, failure, stray = None, None, []
    with (
        open(workspace.folder / "build.log", "w", encoding="utf-8", errors="replace") as log,
        closing(Progress({step.output: step.title for step in pending}, visible=verbose)) as progress,
        _ninja(graph, jobs, variables) as process,
    ):
        for line in _lines(process, progress):
            if status := _STATUS_LINE.match(line):
                step, failure = graph.steps[status[1]], None
                progress.finished(step.output)
                print(f"\n== {step.title}\n{step.command}", file=log)
            elif line.startswith("FAILED: "):
                failures.append(failure := Failure(step, line))
                print(line, file=log)
            elif not (step and line == step.command):
                print(line := workspace.restore_names(line), file=log)
                if line.startswith("ninja: "):
                    stray.append(line)
                elif failure:
                    failure.output.append(line)
                elif verbose:
                    progress.clear()
                    print(line, file=sys.stderr)
    return next(iter(failures), Failure(None, output=stray)) if process.returncode else None


def step_seconds(graph: Graph) -> dict[str, float]:
    """How long each output took when it was last made."""
    log = (graph.toolchain.workspace.folder / ".ninja_log").read_text(encoding="utf-8", errors="replace")
    rows = re.findall(r"^(\d{1,12})\t(\d{1,12})\t\d+\t(\S+)\t", log, re.MULTILINE)
    return {output: (int(end) - int(start)) / 1000 for start, end, output in rows}
