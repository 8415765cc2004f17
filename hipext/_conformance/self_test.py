"""Builds the programs as any extension is built, runs them on this machine's GPU, and compares their values."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from hipext import _console as console
from hipext._archs.target import join
from hipext._build import build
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


def _build(source: Path, host: Host, settings: Settings) -> Path:
    extension = Extension(name=source.stem, sources=(source.name,), half_operators=True, flags=("-w",))
    request = BuildRequest(
        project=Project(extensions=(extension,)),
        settings=replace(settings, archs=join(host.gpus)),
        host=host,
        destination=host.tree.root / source.stem,
        files={source.stem: "programs.so"},
        product="library",
        verbose=False,
    )
    with console.quiet():
        return build(request).binaries[source.stem]


def _run(library: Path, programs: list[suite.Program], host: Host) -> Iterator[Result]:
    """A fault spoils the GPU's context, so the programs after it get a new process."""
    script = script_command(Path(__file__).with_name("run_in_child.py"))
    while programs:
        names = [program.name for program in programs]
        child = probe([*script, host.torch.folder.parent, library, *names], seconds=_LONGEST_RUN_SECONDS)
        while programs and (saved := library.with_name(programs[0].name)).exists():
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
    for number, source in enumerate(sources, 1):
        console.say(f"[{number}/{len(sources)}] building and running {source.name}")
        programs = suite.programs_in(source)
        try:
            library = _build(source, host, settings)
        except HipextError as error:
            yield Result(source.name, failure=str(error))
        else:
            yield from _run(library, programs, host)
