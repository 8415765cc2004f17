"""Choosing the compiles that may use a precompiled header.

The commands stay as they are. A helper process goes between a command and its compiler, underneath ccache. So a
cache hit needs no precompiled header, and neither the record nor the cache's key depends on there being one.
"""

import json
import os
import re
import shlex
import sys
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace

from hipext import _console as console
from hipext._cache import cache_folder
from hipext._compile.graph import Graph
from hipext._compile.ninja_file import Step
from hipext._compile.precompiled.invocation import INVOCATIONS, JOURNAL, Compiler, Invocation
from hipext._compile.precompiled.preamble import PreambleReader
from hipext._compile.toolchain import Toolchain
from hipext._config.settings import read_source_date
from hipext._plan.options import parse_command
from hipext._sources.scanner import Scanner
from hipext._system.process import probe
from hipext._variables import RUN_VARIABLE

_HELPER = "support/precompiled.sh"
# ccache wants absolute paths here, and cuts them at spaces.
_UNDER_CCACHE = f"CCACHE_PREFIX='/bin/sh /proc/self/cwd/{_HELPER}'"
_WITH_A_PATH = ("-I", "-isystem", "-iquote", "-include")
_FOREIGN = re.compile(r"\.(hipext|torch|python|toolkit|dir\d+)(/|$)|hipext/ptx\.h$")
# These can put text before the file, name a file of their own, or change how the compiler's passes are run.
_UNSAFE = re.compile(
    r"@|-(Wp,|X(?!clang=-(no-)?enable-noundef-analysis$)|i|nostdinc|save-temps|fplugin|fprofile|fsanitize|fmodules"
    r"|-(include|coverage|config|sysroot))"
)
_PROJECT_MAP = re.compile(r"-f\w+-prefix-map=\.(source|staged)")
_PLAIN_TARGET = re.compile(r"gfx[\w-]+(:[\w+:-]+)?")


def _compiler_of(step: Step, toolchain: Toolchain) -> Compiler | None:
    assert step.inputs
    unit, identity = step.inputs.unit, toolchain.cxx.identity
    if unit.language == "device":
        return "hip" if toolchain.hipifies and step.inputs.lean is None else None
    if unit.language == "c":
        return None
    if "clang" in identity or tuple(step.arguments[: len(toolchain.cxx.command)]) != toolchain.cxx.command:
        return "clang"
    return "gcc" if re.match(r"\S*([cg]\+\+|gcc)\S* \(", identity) else None


def _invocation_for(step: Step, graph: Graph, reader: PreambleReader) -> Invocation | None:
    toolchain, workspace = graph.toolchain, graph.toolchain.workspace
    if not step.inputs or not (compiler := _compiler_of(step, toolchain)):
        return None
    command, macros, targets, levels = [], [], [], []
    folders: list[str] = []
    forced: list[str] = []
    for option in parse_command(step.arguments):
        if option.flag in ("-D", "-U"):
            macros.append(option.flag + option.value)
        elif option.flag in _WITH_A_PATH and _FOREIGN.match(option.value):
            command += [option.flag, option.value]
        elif option.flag in _WITH_A_PATH:
            (forced if option.flag == "-include" else folders).append(workspace.path_of(option.value))
        elif option.name == "offload-arch":
            targets.append(option.value)
        elif option.tokens[0].startswith("-O"):
            levels.append("".join(option.tokens))
        elif any(map(_UNSAFE.match, option.tokens)):
            return None
        elif not _PROJECT_MAP.match(option.tokens[0]):
            command += option.tokens
    processors = {target.partition(":")[0] for target in targets if _PLAIN_TARGET.fullmatch(target)}
    if len(processors) < len(targets) or not all(map(os.path.isfile, forced)):
        return None
    folders += [*toolchain.ambient.search_path("CPATH"), *toolchain.ambient.search_path("CPLUS_INCLUDE_PATH")]
    if not (preamble := reader.read([*forced, workspace.path_of(step.source)], folders, [flag[2:] for flag in macros])):
        return None
    return Invocation(
        compiler=compiler,
        command=[*command, *levels[-1:]],  # Only the last counts, so a project that repeats `-O3` shares a header.
        targets=targets,
        macros=macros,
        headers=list(preamble.headers),
        defined=list(preamble.defined),
        tested=list(preamble.tested),
        folders=folders,
        files=1,
        build="",
        identity=graph.identity,
        cache=str(cache_folder()),
    )


def _has_room_under_the_launcher(toolchain: Toolchain) -> bool:
    """Only ccache can run a compiler through another program, and only through one."""
    if not toolchain.launcher:
        return True
    if toolchain.has_server:
        return False
    return not probe([toolchain.launcher[0], "--get-config", "prefix_command"]).stdout.strip()


def arrange(graph: Graph, pending: Sequence[Step]) -> None:
    """Puts the helper into the commands of the graph's steps that may gain from it."""
    toolchain, workspace = graph.toolchain, graph.toolchain.workspace
    # The code is the same, but its order in the object is not, and a reproducible build must not depend on a cache.
    if read_source_date(toolchain.host.environ) is not None:
        return
    reader = PreambleReader(Scanner(toolchain.host.tree).resolve)
    invocations = {step.output: invocation for step in pending if (invocation := _invocation_for(step, graph, reader))}
    if not invocations or not _has_room_under_the_launcher(toolchain):
        return
    counts = Counter((*invocation.command, *invocation.headers) for invocation in invocations.values())
    build = uuid.uuid4().hex
    counted = {
        output: asdict(replace(invocation, files=counts[(*invocation.command, *invocation.headers)], build=build))
        for output, invocation in invocations.items()
    }
    workspace.write(INVOCATIONS, json.dumps(counted))
    # Under `hipext run`, this may be the Python of an environment that has no hipext.
    folders = [*sys.path, *filter(None, os.environ.get(RUN_VARIABLE, "").split(os.pathsep))]
    start = f"import sys; sys.path[:] = {list(map(os.path.abspath, folders))!a}; "
    start += "from hipext._compile.precompiled.helper import main; main()"
    workspace.write(_HELPER, f'exec {shlex.join([sys.executable, "-I", "-S", "-c", start])} "$@"\n')
    for output in invocations:
        step = graph.steps[output]
        helper = _UNDER_CCACHE if toolchain.launcher else f"/bin/sh {_HELPER}"
        words = shlex.join([*toolchain.launcher, *step.words])
        graph.steps[output] = replace(step, command=f"{step.variables} {helper} {words}")


def report(graph: Graph) -> None:
    if (journal := graph.toolchain.workspace.folder / JOURNAL).is_file():
        events = Counter(line.split()[0] for line in journal.read_text(encoding="utf-8").splitlines())
        journal.replace(journal.parent.parent / journal.name)
        if events["used"]:
            console.say(f"precompiled headers served {events['used']} of the files; newly made: {events['made']}")
