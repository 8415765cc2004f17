"""The host compilers and the tools around them."""

import os
import shlex
import shutil
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hipext._errors import HipextError
from hipext._host.cache import is_writable
from hipext._host.process import last_line, probe

_CACHES = ("ccache", "sccache")


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    identity: str
    chosen: bool
    """Whether a variable named it."""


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
    return Compiler(tuple(command), about.stdout.strip().splitlines()[0], bool(words))


def gcc_folder(compiler: Compiler) -> Path | None:
    """The gcc installation whose C++ library this compiler uses."""
    folder = Path(probe([*compiler.command, "-print-libgcc-file-name"]).stdout.strip()).parent
    return folder if (folder / "crtbegin.o").is_file() else None


def _can_store(cache: str, environ: Mapping[str, str]) -> bool:
    """Under a read-only home, ccache fails each compile that it cannot store."""
    if cache != "ccache":
        return True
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
