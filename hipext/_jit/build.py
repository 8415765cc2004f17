"""A JIT call that has to compile."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from hipext import _console as console
from hipext._archs.parse import parse_request
from hipext._archs.target import join
from hipext._compile.build import building, require_linux
from hipext._config.kinds import read_table
from hipext._config.model import BACKENDS, Extension, Project
from hipext._config.settings import read_settings
from hipext._errors import HipextError
from hipext._host.compilers import find_compiler
from hipext._host.facts import Host, choose_backend
from hipext._host.torch_install import read_torch
from hipext._host.tree import Tree
from hipext._jit.store import Call, publish
from hipext._plan.planner import make_plan
from hipext._wheels.verify import verify

_UNUSED_SECONDS = 30 * 24 * 3600


def _as_a_shell_would(flags: Iterable[str]) -> list[str]:
    """torch's JIT hands flags to a shell unquoted, and callers write them for that."""
    try:
        return shlex.split(" ".join(flags))
    except ValueError as error:
        raise HipextError(f"the flags {list(flags)} cannot be read: {error}.") from None


def _project(call: Call) -> Project:
    table = {
        "name": call.name,
        "backends": ("cuda", "rocm") if call.has_device_code else BACKENDS,
        "sources": call.sources,
        "include-dirs": [folder for folder in call.include_dirs if os.path.isdir(folder)],
        "cxx-flags": ["-UNDEBUG", *_as_a_shell_would(call.cxx_flags)],  # torch's JIT keeps assertions.
        "flags": _as_a_shell_would(call.flags),
        "link-flags": _as_a_shell_would(call.link_flags),
        "rocm": {"flags": ["-DWITH_HIP"]},
    }
    return Project(extensions=(read_table(Extension, table, f"load({call.name})"),))


def _work_folder(call: Call) -> Path:
    """One for each running kernel: on a shared file system, a lock may hold only within its own machine."""
    for folder in call.folder.glob("work-*"):
        if time.time() - folder.stat().st_mtime > _UNUSED_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)
    folder = call.folder / f"work-{Path('/proc/sys/kernel/random/boot_id').read_text(encoding='ascii')[:13]}"
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder)
    return folder


def build(call: Call, *, verbose: bool) -> Path:
    import torch

    require_linux()
    if not call.sources:
        raise HipextError(f"load({call.name}) was given no source.")
    started, settings, project = time.time_ns(), read_settings({}, os.environ), _project(call)
    installed = read_torch(Path(torch.__file__).parent, tuple(filter(None, sys.path)), "this process")
    root = Path(os.path.commonpath([os.path.dirname(source) for source in call.sources]))
    host = Host(installed, choose_backend(installed, settings.backend), os.environ, Tree(root, _work_folder(call)))
    if host.vendor and call.gpus is not None:
        host.gpus = parse_request(host.vendor, " ".join(call.gpus))
    with console.quiet(not verbose):
        plan = make_plan(project, settings, host)
        console.say(f"{call.name}: {join(plan.extensions[0].targets or ['host code'])}")
        for notice in plan.notices:
            console.notice(notice)
        with building(project, settings, host, plan, product=call.product, verbose=verbose) as built:
            verify(built, is_program=call.product == "program")
            compilers = [
                shutil.which(find_compiler("CXX", os.environ).command[0]),
                host.toolkit and host.toolkit.compiler,
            ]
            return publish(call, built.binaries[call.name], [*built.read, *map(str, filter(None, compilers))], started)
