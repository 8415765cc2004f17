"""The host compilers and the tools around them."""

import os
import shlex
import shutil
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from hipext._cache import remembered
from hipext._errors import HipextError
from hipext._system.files import hash_file, is_writable, stamp_of
from hipext._system.process import last_line, probe
from hipext._variables import SEARCH_PATH_VARIABLES

_CACHES = ("ccache", "sccache")


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    identity: str
    chosen: bool
    """Whether a variable named it."""
    program: str
    script: str
    """The digest of a wrapper script, which can change what is compiled and still report the same version."""


def words_of(variable: str, environ: Mapping[str, str]) -> list[str]:
    try:
        return shlex.split(environ.get(variable, ""))
    except ValueError as error:
        raise HipextError(f"{variable} cannot be read: {error}.") from None


def find_compiler(variable: str, environ: Mapping[str, str]) -> Compiler:
    """`variable` is `CXX` or `CC`. A compiler cache in it is left out, since the launcher setting adds one."""
    whole = environ.get(variable, "").strip()
    named = [whole] if os.path.isfile(whole) else words_of(variable, environ)
    words = [word for word in named if os.path.basename(word) not in _CACHES]
    command = words or [{"CXX": "c++", "CC": "cc"}[variable]]
    if os.sep in command[0]:
        command[0] = os.path.abspath(command[0])
    about = probe([*command, "--version"], environ=environ)
    if about.returncode or not about.stdout.strip():
        cure = (
            f"Correct {variable}." if words else f"Install g++ (Debian and Ubuntu: build-essential), or set {variable}."
        )
        raise HipextError(f"the host compiler `{shlex.join(command)}` does not run: {last_line(about.stderr)}\n{cure}")
    program = shutil.which(command[0], path=environ.get("PATH")) or command[0]
    with open(program, "rb") as stream:
        script = hash_file(program) if stream.read(2) == b"#!" else ""
    return Compiler(tuple(command), about.stdout.strip().splitlines()[0], bool(words), program, script)


def system_header_folders(compiler: Compiler) -> list[str]:
    """Those that the compiler searches unasked."""

    def ask() -> list[str]:
        bare = {name: value for name, value in os.environ.items() if name not in SEARCH_PATH_VARIABLES}
        said = probe([*compiler.command, "-xc++", "-E", "-v", os.devnull], environ=bare).stderr
        listing = said.partition("#include <...>")[2].partition("End of search list")[0].splitlines()[1:]
        return [os.path.realpath(line.strip()) for line in listing]

    return remembered("compilers", [asdict(compiler), stamp_of(compiler.program)], ask)


def linker_reports(driver: str, flags: Sequence[str], cwd: Path) -> bool:
    """Whether the linker lists what it read, as GNU's do from binutils 2.35 and lld from 12."""
    command = [driver, *(flag for flag in flags if flag.startswith(("-fuse-ld", "--ld-path", "-B"))), "-Wl,--help"]
    programs = [shutil.which(name) or cwd / name for name in (driver, "ld")]
    key = [command, [[str(program), stamp_of(program)] for program in programs]]
    return remembered("linkers", key, lambda: "--dependency-file" in probe(command, cwd=cwd).stdout)


def gcc_folder(compiler: Compiler) -> Path | None:
    """The gcc installation whose C++ library this compiler uses."""
    folder = Path(probe([*compiler.command, "-print-libgcc-file-name"]).stdout.strip()).parent
    return folder if (folder / "crtbegin.o").is_file() else None


def _can_store(cache: str, environ: Mapping[str, str]) -> bool:
    """Under a read-only home, both fail each compile that they cannot store. sccache cannot be asked for its folder."""
    if cache != "ccache":
        usual = Path(environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "sccache")
        return is_writable(Path(environ.get("SCCACHE_DIR") or usual).absolute())
    answer = probe([cache, "--get-config", "cache_dir"], environ=environ)
    return not answer.returncode and is_writable(Path(answer.stdout.strip()).absolute())


def find_launcher(setting: str | None, environ: Mapping[str, str]) -> tuple[str, ...]:
    path = environ.get("PATH", "")
    if setting is None:
        return next(((name,) for name in _CACHES if shutil.which(name, path=path) and _can_store(name, environ)), ())
    if setting.lower() in ("none", "off", "0", "false"):
        return ()
    program, *arguments = [setting] if os.path.isfile(setting) else words_of("launcher", {"launcher": setting})
    if not shutil.which(program, path=path):
        raise HipextError(f"the launcher setting: {program} is not installed. Install it, or set launcher=none.")
    return (os.path.abspath(program) if os.sep in program else program, *arguments)


def find_ninja(environ: Mapping[str, str]) -> str:
    import ninja

    found = shutil.which("ninja", path=os.pathsep.join(filter(None, [ninja.BIN_DIR, environ.get("PATH", "")])))
    if not found:
        raise HipextError("ninja is not installed. Run `pip install --force-reinstall ninja`.")
    return found


def python_headers() -> Path:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").is_file():
        raise HipextError(
            f"{folder} has no Python.h. Install this Python's headers "
            f"(Debian and Ubuntu: python{sysconfig.get_python_version()}-dev)."
        )
    return folder
