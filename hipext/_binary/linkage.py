"""Whether a binary's libraries and undefined symbols will be found at import. None of its code is run."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipext._binary.elf import SharedLibrary, Symbol, open_elf, symbols
from hipext._binary.loader import Loader, rpath_folders
from hipext._binary.mangling import demangled, namesake, near_match, qualified_name
from hipext._binary.summary import TORCH_SYMBOL, Binary
from hipext._machine.facts import Host

_EXPLAINED = 8
_DRIVER = re.compile(r"libcuda\.so|libnvidia-ml\.so")
_DRIVER_SYMBOL = re.compile(r"cu[A-Z]|nvml[A-Z]")
_CLANG_BUILTIN = re.compile(r"__(trunc|extend|fix|float)\w*(bf|hf)\w*")


@dataclass(frozen=True)
class Unresolved:
    text: str
    """Follows the binary's name."""
    is_certain: bool = False
    """Otherwise another module may supply it, or the machine that runs it."""
    is_driver: bool = False


def _missing_library(name: str, linked: Path | None) -> Unresolved:
    if _DRIVER.match(name):
        return Unresolved(f"needs {name}, which comes with NVIDIA's driver, and this machine lacks", is_driver=True)
    if not linked:
        return Unresolved(f"needs {name}, which this machine lacks")
    return Unresolved(
        f"needs {name}, and the loader will not find it at import: {linked.parent} is searched only when linking. "
        'Ship the library in the extension\'s own folder, as package data, and add "-Wl,-rpath,$ORIGIN" to '
        f"link-flags; or link it statically. On this machine alone, LD_LIBRARY_PATH={linked.parent} also does"
    )


def _near(name: str, near: str) -> str:
    if near == name:
        return "It is defined, but as static or in an unnamed namespace, so other files cannot use it"
    if name.startswith("_Z") != near.startswith("_Z"):
        return f'It defines {demangled(near)}. Only one of the two is declared extern "C"'
    if "<" in demangled(name).partition("(")[0]:
        return f"The nearest that it defines is {demangled(near)}. Instantiate the template for these arguments too"
    if demangled(name) == demangled(near).replace("(anonymous namespace)::", ""):
        return "It is defined, but as static or in an unnamed namespace, so other files cannot use it"
    return f"The nearest that it defines is {demangled(near)}. Make the declaration and the definition agree"


def _missing_symbol(
    name: str, defined: Sequence[Symbol], owner: Path | None, host: Host, has_torch: bool
) -> Unresolved:
    head = f"uses {demangled(name)}, which"
    if owner:
        cure = " An abi3 or stable-abi extension cannot use that library" if "python" in owner.name else ""
        return Unresolved(f"{head} is in {owner.name}, and it is not linked to that.{cure}".rstrip("."))
    if TORCH_SYMBOL.match(name) and name.startswith(("_Z", "aoti_torch_")) and has_torch:
        own = near_match(name, [one for one in defined if not one.is_weak])
        cause = _near(name, own) if own else "Its declaration is for another version or build of torch, or is private"
        return Unresolved(f"{head} torch {host.torch.version} does not export. {cause}", is_certain=True)
    if near := near_match(name, defined):
        return Unresolved(f"{head} nothing defines. {_near(name, near)}", is_certain=True)
    if _DRIVER_SYMBOL.match(name):
        cause = 'It is part of the driver: add "cuda" (or "nvidia-ml") to cuda.libraries'
    elif _CLANG_BUILTIN.fullmatch(name):
        cause = "It is in clang's builtins library: install compiler-rt (Debian and Ubuntu: libclang-rt-N-dev)"
    elif other := namesake(name, defined):
        cause = f"It defines {demangled(other)}: check the namespace of {qualified_name(name)}"
    else:
        cause = "Unless another module supplies it first, a source or a library is missing"
    return Unresolved(f"{head} neither it nor its libraries define. {cause}")


def _without_exports(names: set[str], libraries: Iterable[SharedLibrary]) -> set[str]:
    for library in libraries:
        if not (names := names - library.exports_among(names)):
            break
    return names


def unresolved(
    path: Path, binary: Binary, host: Host, origins: Sequence[Path], link_folders: Sequence[Path] = ()
) -> Iterator[Unresolved]:
    """`origins` are the folders that `$ORIGIN` stands for, and `link_folders` those that only the linker searched."""
    loader, rpath = Loader(host), rpath_folders(binary.rpath, origins)
    libraries, has_all = [], True
    for name in binary.libraries:
        if not (library := loader.find(name, rpath)):
            linked = next((folder / name for folder in link_folders if (folder / name).is_file()), None)
            yield _missing_library(name, linked)
            library = loader.library(linked) if linked else None
        if library:
            libraries.append(library)
        elif not _DRIVER.match(name):
            has_all = False
    # torch loads its GPU and OpenMP runtimes for all to see, through this library.
    shared = loader.library(host.torch.folder / "lib" / "libtorch_global_deps.so")
    missing = _without_exports(set(binary.undefined), loader.with_dependencies([loader.python, *libraries, shared]))
    if any(map(_DRIVER.match, binary.libraries)):
        missing = {name for name in missing if not _DRIVER_SYMBOL.match(name)}
    if not missing or not has_all:
        return
    with open_elf(path) as elf:
        defined = [one for one in symbols(elf, dynamic=False) or symbols(elf) if one.is_defined]
    owners = {name: library.path for library in loader.torch_libraries for name in library.exports_among(missing)}
    found = [
        _missing_symbol(name, defined, owners.get(name), host, bool(loader.torch_libraries))
        for name in sorted(missing)[: 8 * _EXPLAINED]
    ]
    yield from sorted(found, key=lambda one: not one.is_certain)[:_EXPLAINED]
    if (more := len(missing) - _EXPLAINED) > 0:
        yield Unresolved(f"has {more} more undefined symbols, such as {demangled(max(missing))}")
