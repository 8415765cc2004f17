"""What some headers read and mention, found with the preprocessor alone and kept while none of them changes."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from hipext._cache.entries import entry, turn
from hipext._compile.helper.files import RefusedError
from hipext._compile.reports import compiler_report
from hipext._sources.text import Text, encode
from hipext._system.files import digest_of, load_checked, save_checked, write_if_changed
from hipext._system.fingerprints import Fingerprint, Snapshot, fingerprint_of
from hipext._variables import SEARCH_PATH_VARIABLES

TEXT = "headers.h"
_NAME = re.compile(rb"[A-Za-z_]\w*")
_MACRO = re.compile(rb"#[ \t]*(?:define|undef)[ \t]+(\w+)")
_INCLUDE = re.compile(rb'#[ \t]*include(_next)?[ \t]*([<"])([^>"\n]+)')
_HAS_INCLUDE = re.compile(rb'__has_include(?:_next)?[ \t]*\([ \t]*[<"]([^>"\n]+)')


@dataclass(frozen=True)
class HeaderScan:
    files: dict[str, list[str]]
    """By the names that the commands use, each with its `Fingerprint`."""
    names: list[str]
    """Every identifier in them, whatever the conditions."""
    macros: list[str]
    """Those that they define or undefine."""
    included: list[str]
    """The names that they look for in the header folders, where a project's file of that name would come first."""

    @property
    def digest(self) -> str:
        return digest_of({name: digest for name, (digest, _) in self.files.items()})

    def is_current(self) -> bool:
        return all(fingerprint_of(name, Fingerprint(*known)).digest == known[0] for name, known in self.files.items())


def write_text(folder: Path, headers: Sequence[str]) -> None:
    write_if_changed(folder / TEXT, "".join(f"#include <{name}>\n" for name in headers))


def run_compiler(command: Sequence[str | Path], cwd: Path | None = None) -> bytes:
    """Without the variables that add the project's folders."""
    environ = {name: value for name, value in os.environ.items() if name not in SEARCH_PATH_VARIABLES}
    result = subprocess.run(command, cwd=cwd, env=environ | {"PWD": str(cwd or Path.cwd())}, capture_output=True)
    if result.returncode:
        raise RefusedError(f"the headers do not compile by themselves: {result.stderr[-300:]!r}")
    return result.stdout


def _searched_for(texts: Mapping[str, bytes], preprocessed: bytes) -> set[bytes]:
    """Not a name in a branch that is skipped, nor one that is always found beside the file that includes it.

    Those include `config.h` and `common.h`, which many projects have too.
    """
    asked, beside, elsewhere = set(), set(), set()
    for path, text in texts.items():
        asked.update(_HAS_INCLUDE.findall(text))
        for is_next, bracket, name in _INCLUDE.findall(text):
            if not is_next and bracket == b'"' and Path(path).parent.joinpath(os.fsdecode(name)).is_file():
                beside.add(name)
            else:
                elsewhere.add(name)
    obeyed = {name for _, _, name in _INCLUDE.findall(preprocessed)}
    return asked | (obeyed - (beside - elsewhere))


def _make(command: Sequence[str], headers: Sequence[str], folder: Path) -> HeaderScan:
    write_text(folder, headers)
    report = folder / "report"
    asked: list[str | Path] = ["-MD", "-MF", report]
    if "--offload-device-only" in command:  # clang's driver asks only the host's pass for a report.
        asked = [
            part
            for word in ("-dependency-file", report, "-MT", "all", "-sys-header-deps")
            for part in ("-Xclang", word)
        ]
    # With -dI, the output keeps each `#include` that was obeyed.
    preprocessed = run_compiler([*command, "-E", "-dI", *asked, folder / TEXT, "-o", "-"])
    snapshot, names, macros = Snapshot(), set(), set()
    texts = {name: snapshot.read(name) for name in set(compiler_report(report)) - {str(folder / TEXT)}}
    included = _searched_for(texts, preprocessed) | set(map(os.fsencode, headers))
    for text in texts.values():
        macros.update(_MACRO.findall(text))
        names.update(_NAME.findall(encode(Text.of(text).code)))
    files = {name: list(fingerprint) for name, fingerprint in snapshot.seen.items()}
    return HeaderScan(files, *(sorted(map(os.fsdecode, words)) for words in (names, macros, included)))


def scan_headers(command: Sequence[str], headers: Sequence[str], identity: str, cache: Path) -> HeaderScan:
    key = [identity, command, headers, os.path.realpath(".torch")]
    with entry(cache, "precompiled-scan", key) as folder, turn(folder):
        stored = load_checked(folder / "scan")
        if not stored or not (scan := HeaderScan(**stored)).is_current():
            save_checked(folder / "scan", asdict(scan := _make(command, headers, folder)))
    return scan
