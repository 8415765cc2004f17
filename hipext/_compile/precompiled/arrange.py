"""Choosing the compiles that may use a precompiled header. Neither the record nor a cache's key depends on one."""

import os
import re
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from hipext._cache import cache_folder
from hipext._compile.graph import Graph
from hipext._compile.ninja_file import Step
from hipext._compile.precompiled.invocation import Invocation
from hipext._compile.precompiled.preamble import PreambleReader
from hipext._config.settings import read_source_date
from hipext._plan.options import parse_command
from hipext._sources.scanner import Scanner

_WITH_A_PATH = ("-I", "-isystem", "-iquote", "-include")
_FOREIGN = re.compile(r"\.(hipext|torch|python|toolkit|dir\d+)(/|$)|hipext/ptx\.h$")
# These can put text before the file, name a file of their own, or change how the compiler's passes are run.
_UNSAFE = re.compile(
    r"@|-(Wp,|X(?!clang=-(no-)?enable-noundef-analysis$)|i|nostdinc|save-temps|fplugin|fprofile|fsanitize|fmodules"
    r"|-(include|coverage|config|sysroot))"
)
_PROJECT_MAP = re.compile(r"-f\w+-prefix-map=\.(source|staged)")
_PLAIN_TARGET = re.compile(r"gfx[\w-]+(:[\w+:-]+)?")


def _invocation_for(step: Step, graph: Graph, reader: PreambleReader) -> Invocation | None:
    toolchain, workspace = graph.toolchain, graph.toolchain.workspace
    if not step.inputs or (compiler := toolchain.family_of(step.inputs)) is None or compiler == "nvcc":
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
        project=str(toolchain.host.tree.root),
        identity=graph.identity,
        cache=str(cache_folder()),
    )


def invocations(graph: Graph, pending: Sequence[Step]) -> dict[str, Invocation]:
    """By output."""
    host = graph.toolchain.host
    # The code is the same, but its order in the object is not, and a reproducible build must not depend on a cache.
    if read_source_date(host.environ) is not None:
        return {}
    reader = PreambleReader(Scanner(host.tree).resolve)
    found = {step.output: one for step in pending if (one := _invocation_for(step, graph, reader))}
    counts = Counter((*one.command, *one.headers) for one in found.values())
    build = uuid.uuid4().hex
    return {
        output: replace(one, files=counts[(*one.command, *one.headers)], build=build) for output, one in found.items()
    }
