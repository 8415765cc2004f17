"""Putting the helper into the commands that may gain from it."""

import json
import os
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace

from hipext import _console as console
from hipext._compile.graph import Graph
from hipext._compile.helper.files import AS_CLANG, CLANG, JOURNAL, SCRIPT, TASKS, TWINS
from hipext._compile.lean.arrange import lean_compiles
from hipext._compile.ninja_file import Step
from hipext._compile.precompiled.arrange import invocations
from hipext._compile.toolchain import Toolchain
from hipext._system.process import probe
from hipext._variables import RUN_VARIABLE

# ccache wants absolute paths here, and cuts them at spaces.
_UNDER_CCACHE = f"CCACHE_PREFIX='/bin/sh /proc/self/cwd/{SCRIPT}'"


def _has_room_under_the_launcher(toolchain: Toolchain) -> bool:
    """Only ccache can run a compiler through another program, and only through one."""
    if not toolchain.launcher:
        return True
    if toolchain.has_server:
        return False
    return not probe([toolchain.launcher[0], "--get-config", "prefix_command"]).stdout.strip()


def _script() -> str:
    # Under `hipext run`, this may be the Python of an environment that has no hipext.
    folders = [*sys.path, *filter(None, os.environ.get(RUN_VARIABLE, "").split(os.pathsep))]
    start = f"import sys; sys.path[:] = {list(map(os.path.abspath, folders))!a}; "
    start += "from hipext._compile.helper.main import main; main()"
    return f'exec {shlex.join([sys.executable, "-I", "-S", "-c", start])} "$@"\n'


def _write_clang(toolchain: Toolchain) -> None:
    words = shlex.join([AS_CLANG, toolchain.program()])
    script = f'#!/bin/sh\nexec /bin/sh "${{0%/*}}/{os.path.basename(SCRIPT)}" {words} "$@"\n'
    (toolchain.workspace.folder / toolchain.workspace.write(CLANG, script)).chmod(0o755)


def arrange(graph: Graph, pending: Sequence[Step], *, precompiles: bool) -> None:
    toolchain, workspace = graph.toolchain, graph.toolchain.workspace
    workspace.write(SCRIPT, _script())
    if any(step.words[0].endswith(CLANG) for step in pending):
        _write_clang(toolchain)
    lean = {output: asdict(one) for output, one in lean_compiles(graph, pending).items()}
    precompiled = {output: asdict(one) for output, one in invocations(graph, pending if precompiles else []).items()}
    if not (lean or precompiled) or not _has_room_under_the_launcher(toolchain):
        return
    shutil.rmtree(workspace.folder / TWINS, ignore_errors=True)  # A build that was killed may have left some.
    workspace.write(TASKS, json.dumps({"lean": lean, "precompiled": precompiled}))
    for output in lean | precompiled:
        step = graph.steps[output]
        helper = _UNDER_CCACHE if toolchain.launcher else f"/bin/sh {SCRIPT}"
        words = shlex.join([*toolchain.launcher, *step.words])
        graph.steps[output] = replace(step, command=f"{step.variables} {helper} {words}")


def report(graph: Graph) -> None:
    shutil.rmtree(graph.toolchain.workspace.folder / TWINS, ignore_errors=True)
    if (journal := graph.toolchain.workspace.folder / JOURNAL).is_file():
        events = Counter(line.partition(" ")[0] for line in journal.read_text(encoding="utf-8").splitlines())
        journal.replace(journal.parent.parent / journal.name)
        if events["lean"]:
            console.say(f"lean headers served {events['lean']} of the files")
        if events["shared"]:
            console.say(f"{events['shared']} of the files took another extension's object")
        if events["used"]:
            console.say(f"precompiled headers served {events['used']} of the files; newly made: {events['made']}")
