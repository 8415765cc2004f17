"""Whether an installed package fits this torch and GPU, judged by its binaries."""

import json
import mmap
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hipext._archs.parse import VENDORS
from hipext._archs.target import Target, join
from hipext._host.facts import Host
from hipext._host.process import last_line, probe, script_command
from hipext._host.torch_install import release_of
from hipext._host.tree import Tree
from hipext._install.installed import files_of, origin_of
from hipext._standin.arguments import DEVICE_SUFFIXES
from hipext._standin.scripts import read_if_builder
from hipext._wheels.binary import Binary, read_binary
from hipext._wheels.contents import backends_of
from hipext._wheels.mangling import demangled

_LIBRARY = re.compile(r"\.so(\.[\d.]+)?$")
_USES_TORCH = re.compile(rb"lib(c10|torch)(_\w+)?\.so\0")
_USES_TORCH_OR_GPU = re.compile(_USES_TORCH.pattern + rb"|\.(nv|hip)_fatbin\0")
_ANY = re.compile(b"")
_OTHER_TORCH = re.compile(
    r"undefined symbol: (_Z[A-Z]*(3c10|2at|5torch)|aoti_)|lib(c10|torch|cudart|amdhip)\S*: cannot"
)
_DRIVER = re.compile(r"(libcuda|libnvidia-ml)\.so\S*: cannot open")


@dataclass(frozen=True)
class Extension:
    name: str
    file: str
    archs: list[str]
    load_failure: str


@dataclass(frozen=True)
class Examined:
    name: str
    version: str
    built: bool
    """In this run."""
    extensions: list[Extension] = field(default_factory=list)
    compiles_when_run: bool = False
    misfit: str = ""


def _is_library_with(pattern: re.Pattern[bytes], path: Path) -> bool:
    """A first look, which spares reading the symbols of every library of every dependency."""
    if not _LIBRARY.search(path.name) or not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data[:4] == b"\x7fELF" and bool(pattern.search(data))


def _files(package: metadata.Distribution) -> tuple[Path, list[Path]]:
    """An editable package's binaries lie in its own folder, and no list has them."""
    origin = origin_of(package)
    if not origin.get("dir_info", {}).get("editable"):
        return Path(str(package.locate_file(""))), files_of(package)
    root = Path(unquote(urlsplit(origin["url"]).path))
    files = Tree(root, root / "build").walk(str(root), (".so", ".py", *DEVICE_SUFFIXES), deep=True)
    return root / "src" if (root / "src").is_dir() else root, list(map(Path, files))


def _module_name(path: Path, root: Path) -> str:
    folders = path.parent.relative_to(root).parts if path.is_relative_to(root) else ()
    return ".".join([*folders, path.name.partition(".")[0]])


def _load_failures(binaries: Sequence[tuple[str, str]]) -> Iterator[str]:
    """Two binaries of one package may exclude each other, so one that fails after another is tried by itself."""
    while binaries:
        with tempfile.TemporaryDirectory(prefix="hipext-") as scratch:
            (report := Path(scratch, "report")).touch()
            script = script_command(Path(__file__).with_name("try_loading.py"))
            child = probe([*script, report, json.dumps(binaries)], cwd=scratch)
            failures = list(map(json.loads, report.read_bytes().splitlines()))
        if not failures:
            failures = [f"it ends the process that loads it: {last_line(child.stderr)}"]
        done = next((index for index, one in enumerate(failures) if index and one and not failures[0]), len(failures))
        yield from failures[:done]
        binaries = binaries[done:]


def _readable(failure: str) -> str:
    return re.sub(r"\b_Z\w+", lambda symbol: demangled(symbol[0]), failure)


def _misfit_by_tables(binaries: Sequence[Binary], host: Host, wanted: Sequence[Target]) -> str:
    backends = backends_of(binaries)
    if backends and host.torch.backend not in backends:
        return f"it is for {join(VENDORS[name].title for name in sorted(backends))}, and torch is {host.torch.version}"
    targets = [target for binary in binaries for target in binary.targets.get(host.backend, ())]
    release = release_of(host.toolkit_version)
    if targets and wanted and not any(target.runs_on(gpu, release) for target in targets for gpu in wanted):
        return f"it has no code for {join(wanted)}"
    return ""


def examine(
    package: metadata.Distribution, host: Host, wanted: Sequence[Target], *, built: bool, is_requested: bool
) -> Examined:
    """A dependency counts only where it is built against torch: other libraries may bring a runtime of their own."""
    name, version = package.metadata["Name"], package.version
    root, files = _files(package)
    pattern = _ANY if built else _USES_TORCH_OR_GPU if is_requested else _USES_TORCH
    binaries = {path: read_binary(path) for path in files if _is_library_with(pattern, path)}
    if misfit := _misfit_by_tables(list(binaries.values()), host, wanted):
        return Examined(name, version, built, misfit=misfit)
    # A package may hold binaries for both vendors, and choose among them.
    binaries = {path: one for path, one in binaries.items() if backends_of([one]) <= {host.torch.backend}}
    names = {path: _module_name(path, root) for path in binaries}
    importable = {path for path, one in binaries.items() if path.name.partition(".")[0] in one.initialisers}
    failures = list(_load_failures([(str(path), names[path] if path in importable else "") for path in binaries]))
    extensions = [
        Extension(names[path], str(path), list(map(str, binary.targets.get(host.backend, ()))), _readable(failure))
        for (path, binary), failure in zip(binaries.items(), failures, strict=True)
    ]
    # Of another builder's binaries, some may be meant not to load here: each may be for one version of a library.
    has_choice = bool(package.read_text("hipext.json")) and not all(failures)
    for extension, failure in zip(extensions, failures, strict=True):
        is_ours = built and Path(extension.file) in importable
        if failure and not _DRIVER.search(failure) and not has_choice and (is_ours or _OTHER_TORCH.search(failure)):
            misfit = f"{extension.name} does not load beside torch {host.torch.version}: {extension.load_failure}"
            break
    compiles_when_run = (
        not any(extension.archs for extension in extensions)
        and any(path.name.endswith(DEVICE_SUFFIXES) for path in files)
        and any(read_if_builder(path).compiles_when_run for path in files if path.suffix == ".py")
    )
    return Examined(name, version, built, extensions, compiles_when_run, misfit)
