"""Running ninja, and reading what it prints."""

import os
import re
import select
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from hipext._compile.graph import Graph, Step
from hipext._compile.progress import Progress
from hipext._errors import HipextError
from hipext._host.compilers import find_ninja
from hipext._host.process import last_line, probe

_STATUS = "hipext-step "
_STATUS_LINE = re.compile(r"^hipext-step (\S+)$", re.MULTILINE)
# PR_SET_PDEATHSIG with SIGTERM: ninja stops its compilers however this process ends, `kill -9` included.
_DIE_WITH_PARENT = "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 15); os.execv(sys.argv[1], sys.argv[1:])"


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


@contextmanager
def _ninja(graph: Graph, jobs: int, variables: Mapping[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    host, folder = graph.toolchain.host, graph.toolchain.workspace.folder
    sloppiness = [host.environ.get("CCACHE_SLOPPINESS"), "include_file_mtime", "include_file_ctime"]
    environ = {
        "CCACHE_DEPEND": "1",  # Spares a miss the extra preprocessor run.
        **{name: value for name, value in host.environ.items() if name not in ("LD_RUN_PATH", "MAKEFLAGS")},
        "CCACHE_SLOPPINESS": ",".join(filter(None, sloppiness)),  # Staged and unpacked files are always new.
        "NINJA_STATUS": _STATUS,
        "LC_ALL": "C",
        "PWD": str(folder),
        **variables,
    }
    command = [sys.executable, "-ISc", _DIE_WITH_PARENT, find_ninja(host.environ), f"-j{jobs}"]
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environ,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            yield process
        except BaseException:
            process.terminate()
            raise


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
    lines = (graph.toolchain.workspace.folder / ".ninja_log").read_text(encoding="utf-8").splitlines()
    rows = (line.split("\t") for line in lines if not line.startswith("#"))
    return {row[3]: (int(row[1]) - int(row[0])) / 1000 for row in rows if len(row) > 3}
