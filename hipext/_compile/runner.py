"""Running ninja, and reading what it prints."""

import os
import re
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field

from hipext._compile.graph import Graph
from hipext._compile.ninja_file import Step
from hipext._compile.progress import Progress
from hipext._machine.compilers import find_ninja
from hipext._system.process import supervised

_UNSET = ("LD_RUN_PATH", "MAKEFLAGS", "CCACHE_DEPEND")
_RECORD_SECONDS = 5
_STATUS = "hipext-step "
_STATUS_LINE = re.compile(r"^hipext-step (\S+)$", re.MULTILINE)


@dataclass
class Failure:
    step: Step | None
    status: str = ""
    output: list[str] = field(default_factory=list)


def _ninja(graph: Graph, jobs: int, variables: Mapping[str, str]) -> AbstractContextManager[subprocess.Popen[bytes]]:
    host, folder = graph.toolchain.host, graph.toolchain.workspace.folder
    sloppiness = [host.environ.get("CCACHE_SLOPPINESS"), "include_file_mtime", "include_file_ctime"]
    environ = {
        **{name: value for name, value in graph.toolchain.ambient.environ.items() if name not in _UNSET},
        "CCACHE_SLOPPINESS": ",".join(filter(None, sloppiness)),  # Staged and unpacked files are always new.
        "CCACHE_NODEPEND": "1",  # That mode trusts the depfile alone.
        "NINJA_STATUS": _STATUS,
        "LC_ALL": "C",
        "PWD": str(folder),
        **variables,
    }
    command = [find_ninja(host.environ), f"-j{jobs}"]
    return supervised(command, cwd=folder, env=environ, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def _lines(process: subprocess.Popen[bytes]) -> Iterator[str | None]:
    """`None` for each second of silence."""
    assert process.stdout
    rest = b""
    while True:
        if not select.select([process.stdout], [], [], 1)[0]:
            yield None
            continue
        if not (chunk := os.read(process.stdout.fileno(), 65536)):
            return
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line.decode(errors="replace") for line in lines)


class _Successes:
    """Passes finished steps on in batches, so that a build which is stopped or killed keeps most of its work."""

    def __init__(self, receiver: Callable[[Sequence[Step]], None]) -> None:
        self._receiver, self._passed_on = receiver, time.monotonic()
        self._steps: list[Step] = []
        self.latest: Step | None = None
        """ninja names a step first, and only then says whether it failed."""

    def confirm(self) -> None:
        if self.latest:
            self._steps.append(self.latest)
            self.latest = None
        if time.monotonic() - self._passed_on > _RECORD_SECONDS:
            self.close()

    def close(self) -> None:
        steps, self._steps = self._steps, []
        if steps:
            self._receiver(steps)
        self._passed_on = time.monotonic()


def run_ninja(
    graph: Graph,
    pending: Sequence[Step],
    jobs: int,
    variables: Mapping[str, str],
    on_success: Callable[[Sequence[Step]], None],
    *,
    verbose: bool,
) -> Failure | None:
    """Returns the first failure. Everything that is printed also goes into `build.log`, with the commands."""
    workspace = graph.toolchain.workspace
    (workspace.folder / ".ninja_log").unlink(missing_ok=True)
    failures: list[Failure] = []
    step, failure, stray = None, None, []
    with (
        open(workspace.folder / "build.log", "w", encoding="utf-8", errors="replace") as log,
        closing(Progress({step.output: step.title for step in pending}, visible=verbose)) as progress,
        closing(_Successes(on_success)) as successes,
        _ninja(graph, jobs, variables) as process,
    ):
        for line in _lines(process):
            if line is None:
                successes.confirm()
                progress.tick()
            elif status := _STATUS_LINE.match(line):
                successes.confirm()
                successes.latest = step = graph.steps[status[1]]
                failure = None
                progress.finished(step.output)
                print(f"\n== {step.title}\n{graph.shell_line(step)}", file=log)
            elif line.startswith("FAILED: "):
                successes.latest = None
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
        if process.wait() == 0 or failures:
            successes.confirm()
    return next(iter(failures), Failure(None, output=stray)) if process.returncode else None


def step_seconds(graph: Graph) -> dict[str, float]:
    """How long each output took when it was last made."""
    log = (graph.toolchain.workspace.folder / ".ninja_log").read_text(encoding="utf-8", errors="replace")
    rows = re.findall(r"^(\d{1,12})\t(\d{1,12})\t\d+\t(\S+)\t", log, re.MULTILINE)
    return {output: (int(end) - int(start)) / 1000 for start, end, output in rows}
