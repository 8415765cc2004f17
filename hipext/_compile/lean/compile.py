"""Running a compile in two halves, and leaving torch's unreachable declarations out between them."""

import gc
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from hipext._compile.helper.clang_passes import first_half, passes_of, reads_the_source, run_passes, second_half
from hipext._compile.helper.files import SCRIPT, RefusedError, note
from hipext._compile.helper.twins import twin_of
from hipext._compile.lean.preprocessed import Preprocessed
from hipext._compile.lean.selection import unreachable
from hipext._errors import SAYS_FULL_DISK
from hipext._plan.options import parse_command
from hipext._system.files import replacing

AFTER_PREPROCESSING = "--after-preprocessing"
# clang leaves the macros in a pragma to its second half, which has none. With these, that changes no meaning.
_PRAGMA_WITH_MACROS = re.compile(
    rb"#pragma (?!(GCC|clang) (diagnostic|visibility|loop|fp|force_cuda)|(no)?unroll|omp|STDC|message|nv_|hd_"
    rb"|(end)?region|pack[ (]+(push|pop|[\d, ])*\)).*"
)
_OF_THE_MACHINE = re.compile(f"Killed|{SAYS_FULL_DISK}".encode())
# A lean compile needs under 1 GB even if gcc frees nothing, and collecting would take a tenth of its time.
_RARE_COLLECTIONS = ("--param", "ggc-min-heapsize=524288")
# nvcc has its host compiler preprocess the file, once for the host and once for each target.
_HOST_COMPILER = """\
#!/bin/sh
{compiler} "$@" || exit
for last; do :; done
case $last in *.cpp[14].ii) exec /bin/sh {helper} "$last";; esac
"""


@dataclass(frozen=True, kw_only=True)
class LeanCompile:
    compiler: str
    """As `Toolchain.family_of` names it."""
    source: str
    torch: list[str]
    """How the paths of torch's headers begin. With none, nothing is left out."""
    version: str
    """A failure is remembered for as long as this stays the same."""
    may_share: bool
    """Whether another command may have the same text to compile."""

    def has_failed(self, output: str) -> bool:
        return (mark := Path(f"{output}.whole")).is_file() and mark.read_bytes() == self.version.encode()

    def remember_failure(self, output: str) -> None:
        Path(f"{output}.whole").write_bytes(self.version.encode())


def make_lean(path: str, lean: LeanCompile) -> None:
    if not lean.torch:
        return
    gc.disable()  # This process is short, and makes many objects that all last.
    prefixes = [os.fsencode(prefix).decode("latin-1") for prefix in lean.torch]
    source = Preprocessed(Path(path).read_bytes().decode("latin-1"), prefixes)
    try:
        spans = unreachable(source)
    except Exception as error:  # No text, however odd, may fail a build that the whole headers would pass.
        raise RefusedError(f"its headers cannot be read: {error!r}") from None
    Path(path).write_bytes(source.without(spans).encode("latin-1"))
    del source, spans
    gc.collect()


def _replaced(words: Sequence[str], old: str, *new: str) -> list[str]:
    if words.count(old) != 1:
        raise RefusedError(f"the command does not have {old} once")
    return [*words[: words.index(old)], *new, *words[words.index(old) + 1 :]]


def _gcc_passes(command: list[str], output: str, lean: LeanCompile, text: str) -> Iterator[list[str]]:
    yield [*_replaced(_replaced(command, "-c", "-E"), output, text), "-MT", output]
    yield _replaced(command, lean.source, *_RARE_COLLECTIONS, "-x", "c++-cpp-output", text)


def _clang_passes(command: list[str], text: str) -> Iterator[list[str]]:
    for words in passes_of(command, os.path.dirname(text)):
        if not reads_the_source(words):
            yield words
            continue
        yield first_half(words, "-E", text)
        yield [*second_half(words), "-undef", "-x", f"{words[-2]}-cpp-output", text]


def _nvcc_passes(command: list[str], output: str) -> Iterator[list[str]]:
    options = list(parse_command(command[1:]))
    given = [option.value for option in options if option.name == "compiler-bindir"]
    compiler = given[-1] if given else os.environ.get("NVCC_CCBIN") or "gcc"
    if "ccbin" in os.environ.get("NVCC_PREPEND_FLAGS", "") + os.environ.get("NVCC_APPEND_FLAGS", ""):
        raise RefusedError("a variable chooses nvcc's host compiler")
    compiler = os.path.join(compiler, "gcc") if os.path.isdir(compiler) and os.sep in compiler else compiler
    helper = shlex.join([SCRIPT, AFTER_PREPROCESSING, output])
    script = Path(f"{output}.host")
    script.write_bytes(os.fsencode(_HOST_COMPILER.format(compiler=shlex.quote(compiler), helper=helper)))
    script.chmod(0o755)
    others = [token for option in options if option.name != "compiler-bindir" for token in option.tokens]
    yield [command[0], "-ccbin", str(script), *others]


def _run(words: list[str], command: list[str]) -> bytes:
    status, said = run_passes([words], command)
    if status and _OF_THE_MACHINE.search(said):
        raise OSError("the compile in two halves was killed, or had no room")
    if status:
        raise RefusedError(f"the compile in two halves failed: {said[max(0, said.find(b'error') - 200) :][:600]!r}")
    return said


def compile_lean(command: list[str], output: str, lean: LeanCompile) -> None:
    with tempfile.TemporaryDirectory(prefix="hipext-passes-") as scratch, ExitStack() as held:
        text = os.path.join(scratch, "lean.ii")
        if lean.compiler == "gcc":
            passes = _gcc_passes(command, output, lean, text)
        else:
            passes = _nvcc_passes(command, output) if lean.compiler == "nvcc" else _clang_passes(command, text)
        said, twin = b"", None
        for words in passes:
            said += _run(words, command)
            if "-E" not in words or text not in words:
                continue
            if lean.compiler != "gcc" and (pragma := _PRAGMA_WITH_MACROS.search(Path(text).read_bytes())):
                raise RefusedError(f"a macro may be lost from {pragma[0]!r}")
            twin = held.enter_context(twin_of(command, output, text)) if lean.may_share else None
            if twin and twin.is_file():
                shutil.copyfile(twin, output)
                note("shared", output)
                return
            make_lean(text, lean)
        if twin:
            with replacing(twin) as temporary:
                shutil.copyfile(output, temporary)
    if lean.torch:
        note("lean", output)
    sys.stderr.buffer.write(said)
