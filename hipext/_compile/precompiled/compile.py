"""Running one compile command with precompiled headers, if they fit and pay."""

import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path

from hipext._cache.entries import entry, turn
from hipext._compile.helper.clang_passes import passes_of, reads_the_source, run_passes
from hipext._compile.helper.files import RefusedError, note
from hipext._compile.precompiled.header import NO_MODULES, Header, header_for
from hipext._compile.precompiled.invocation import HOST, Invocation
from hipext._compile.precompiled.scan import TEXT
from hipext._compile.reports import compiler_report, write_compiler_report
from hipext._system.files import digest_of

# The number of compiles from which making a header costs less than it saves.
_PAYS_FROM = {"gcc": 3, "clang": 2, "hip": 2}
# The same for clang, against lean headers. With g++ those are as quick as a precompiled header.
_BEATS_LEAN_FROM = 8
_ABOUT_THE_HEADER = re.compile(rb"(?i)precompiled|\bPCH\b|AST file|\.gch|internal compiler error|Stack dump")


def _demand(invocation: Invocation) -> AbstractContextManager[Path]:
    key = [invocation.identity, invocation.command, invocation.headers]
    return entry(Path(invocation.cache), "precompiled-demand", key)


def _earlier_compiles(invocation: Invocation, name: str) -> int:
    """Enters this one in the tally of that name, which counts no further than it must."""
    with _demand(invocation) as folder, turn(folder), open(folder / name, "a+", encoding="ascii") as tally:
        tally.seek(0)
        builds = tally.read().split()
        if len(builds) < _PAYS_FROM[invocation.compiler]:
            print(invocation.build, file=tally)
    return sum(build != invocation.build for build in builds)  # `files` already counts this build's own.


def _pays(invocation: Invocation) -> bool:
    """Earlier builds count too, of any project: a file that is compiled again and again gets its header."""
    return _earlier_compiles(invocation, "compiles") + invocation.files >= _PAYS_FROM[invocation.compiler]


def beats_lean_headers(invocation: Invocation, output: str) -> bool:
    """For many files, for one that is edited again and again, and where an earlier build has paid for the header."""
    if invocation.compiler == "gcc":
        return False
    with suppress(OSError), _demand(invocation) as folder:
        repeats = _earlier_compiles(invocation, digest_of(invocation.project, output))
        is_wanted = invocation.files >= _BEATS_LEAN_FROM or repeats >= _PAYS_FROM[invocation.compiler]
        if is_wanted:
            (folder / "wanted").touch()
        return (folder / "wanted").exists()
    return False


def _provide(headers: Sequence[Header]) -> None:
    """First those that no other compile is making, so that several cores work on several headers."""
    for wait in (False, True):
        for header in headers:
            with suppress(TimeoutError):
                if header.provide(wait=wait):
                    note("made", str(header.path))


def _clang_passes(command: Sequence[str], headers: Mapping[str, Header], scratch: str) -> list[list[str]]:
    passes = passes_of(command, scratch)
    unused = {target.partition(":")[0]: header for target, header in headers.items()}
    for words in passes:
        if reads_the_source(words):
            target = words[words.index("-target-cpu") + 1] if "-fcuda-is-device" in words else HOST
            if not (header := unused.pop(target, None)):
                raise RefusedError(f"clang has a pass for {target}")
            links = (path for path in header.folder.iterdir() if path.is_symlink())
            maps = [
                f"-fmacro-prefix-map={header.folder}/=",
                *(f"-fdebug-prefix-map={x}/={x.readlink()}/" for x in links),
            ]
            words[2:2] = ["-include-pch", str(header.path), *maps]
            if header.invocation.compiler == "hip":
                words.insert(-3, NO_MODULES)
    if unused:
        raise RefusedError("clang does not list the passes that were expected")
    return passes


def _compile(command: list[str], invocation: Invocation, headers: Mapping[str, Header]) -> tuple[int, bytes]:
    with tempfile.TemporaryDirectory(prefix="hipext-passes-") as scratch:
        if invocation.compiler == "gcc":
            # It must come before any other `-include`. gcc takes the compiled file that lies beside it.
            place = command.index("-include") if "-include" in command else len(command)
            passes = [
                [*command[:place], "-include", str(headers[HOST].folder / TEXT), "-Winvalid-pch", *command[place:]]
            ]
        else:
            passes = _clang_passes(command, headers, scratch)
        status, said = run_passes(passes, command)
    for header in headers.values():
        said = said.replace(os.fsencode(f"{header.folder}/."), b".")
    return status, said


def _complete_report(path: Path, output: str, headers: Sequence[Header]) -> None:
    """The report must list the headers themselves, as a plain compile's does."""
    folders = tuple(str(header.folder) for header in headers)
    own = [name for name in compiler_report(path) if not name.startswith(folders)]
    write_compiler_report(path, output, dict.fromkeys([*own, *(name for one in headers for name in one.scan.files)]))


def compile_with_headers(command: list[str], output: str, invocation: Invocation, *, is_wanted: bool) -> int:
    if not is_wanted and not _pays(invocation):
        raise RefusedError("too few files would use it so far")
    with ExitStack() as held:
        headers = {target: held.enter_context(header_for(invocation, target)) for target in (HOST, *invocation.targets)}
        _provide(list(headers.values()))
        status, said = _compile(command, invocation, headers)
    if _ABOUT_THE_HEADER.search(said) or status < 0:
        raise RefusedError(f"the compiler did not take it: {said[:300]!r}")
    # An error is the file's own once the file has compiled with these headers. Until then a plain compile decides.
    proof, used = Path(f"{output}.fits"), " ".join(header.folder.name for header in headers.values())
    if status and not (proof.is_file() and proof.read_bytes() == used.encode()):
        raise RefusedError(f"the compile failed with it: {said[:600]!r}")
    if not status:
        _complete_report(Path(f"{output}.d"), output, list(headers.values()))
        proof.write_bytes(used.encode())
    sys.stderr.buffer.write(said)
    return status
