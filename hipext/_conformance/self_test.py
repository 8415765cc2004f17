"""Builds the programs as any extension is built, runs them on this machine's GPU, and compares their values."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hipext._archs.target import join
from hipext._build import build
from hipext._compile.ninja_file import StepError
from hipext._config.model import Extension, Project
from hipext._config.settings import Settings
from hipext._conformance import suite
from hipext._errors import HipextError
from hipext._machine.facts import Host
from hipext._plan.build_request import BuildRequest
from hipext._system.process import last_line, probe, script_command

_LONGEST_RUN_SECONDS = 120


@dataclass(frozen=True)
class Result:
    program: str
    rows: int = 0
    differences: tuple[str, ...] = ()
    failure: str = ""
    """Why it gave no values."""

    @property
    def agrees(self) -> bool:
        return not self.failure and not self.differences


def _build(sources: Sequence[Path], host: Host, settings: Settings) -> None:
    extensions = (Extension(name=one.stem, sources=(one.name,), half_operators=True, flags=("-w",)) for one in sources)
    request = BuildRequest(
        project=Project(extensions=tuple(extensions)),
        settings=replace(settings, archs=join(host.gpus)),
        host=host,
        destination=host.tree.root / "results",
        files={source.stem: f"{source.stem}.so" for source in sources},
        product="library",
        verbose=False,
    )
    build(request)


def _run(programs: list[suite.Program], folder: Path, host: Host) -> Iterator[Result]:
    """A fault spoils the GPU's context, so the programs after it get a new process."""
    script = script_command(Path(__file__).with_name("run_in_child.py"))
    while programs:
        names = [f"{program.source.stem}.so:{program.name}" for program in programs]
        child = probe([*script, host.torch.folder.parent, folder, *names], seconds=_LONGEST_RUN_SECONDS)
        while programs and (saved := folder / programs[0].name).exists():
            program, memory = programs.pop(0), saved.read_bytes()
            yield Result(program.name, len(suite.lines_in(memory)), tuple(suite.differences(program, memory)))
        if programs:
            yield Result(programs.pop(0).name, failure=last_line(child.stderr))


def self_test(host: Host, settings: Settings) -> Iterator[Result]:
    """The host's tree is a folder for scratch files."""
    if not host.vendor or not host.gpus:
        raise HipextError("the self-test needs a GPU, and a torch for it. `hipext doctor` shows what it finds here.")
    shutil.copytree(suite.PROGRAMS, host.tree.root, dirs_exist_ok=True, copy_function=shutil.copyfile)
    host.tree.forget()
    sources = suite.sources()
    while sources:
        try:
            _build(sources, host, settings)
            break
        except StepError as error:  # Such as for want of hipCUB. The others can still run.
            if not error.inputs:
                raise
            failed = suite.PROGRAMS / error.inputs.unit.source
            sources.remove(failed)
            yield Result(failed.name, failure=str(error).partition("\nThe full log")[0])
    yield from _run([one for source in sources for one in suite.programs_in(source)], host.tree.root / "results", host)
