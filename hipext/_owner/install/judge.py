"""Whether a package fits this torch and these GPUs, by its binaries' tables and by loading them."""

import mmap
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from hipext._archs.target import Target
from hipext._binary.summary import Binary, read_binary
from hipext._binary.trial_import import Loaded
from hipext._errors import naming
from hipext._machine.facts import Host
from hipext._owner.install.trial import Trial
from hipext._owner.installer.packages import Package
from hipext._owner.shim.installed import capability_of
from hipext._owner.shim.left_out import DEVICE_SUFFIXES
from hipext._owner.shim.scripts import parse_script, read_if_builder
from hipext._wheels.builds import read_builds
from hipext._wheels.contents import Contents, backends_of
from hipext._wheels.fit import build_in_use, judge_fit
from hipext._wheels.guard_file import NoBuild
from hipext._wheels.manifest import FILE_NAME as MANIFEST
from hipext._wheels.repack import WheelName

_LIBRARY = re.compile(r"\.so(\.[\d.]+)?$")
_USES_TORCH = re.compile(rb"lib(c10|torch)(_\w+)?\.so\0")
_USES_TORCH_OR_GPU = re.compile(_USES_TORCH.pattern + rb"|\.(nv|hip)_fatbin\0")
_ANY = re.compile(b"")
_ASKING = "get_device_capability"


@dataclass(frozen=True)
class Extension:
    name: str
    file: str
    archs: list[str]
    load_failure: str


@dataclass(frozen=True)
class Verdict:
    problem: str = ""
    """Why it does not fit."""
    is_usable_in_part: bool = False
    """The problem is in code that the package may do without."""
    extensions: list[Extension] = field(default_factory=list)
    missing_libraries: list[str] = field(default_factory=list)
    """Where none of its GPU code loads for lack of these."""
    failed_import: Loaded | None = None


def _is_library_with(pattern: re.Pattern[bytes], path: Path, file: Path) -> bool:
    """A first look, which spares reading the symbols of every library of every dependency."""
    if not _LIBRARY.search(path.name) or not file.is_file() or not file.stat().st_size:
        return False
    if ".cpython-" in path.name and not path.name.endswith(EXTENSION_SUFFIXES[0]):  # It is another Python's.
        return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data[:4] == b"\x7fELF" and bool(pattern.search(data))


@dataclass(frozen=True)
class Candidate:
    package: Package
    root: Path
    """The folder that it is imported from."""
    files: Mapping[Path, Path]
    """Where each will be, and where it is now."""
    is_built_here: bool

    @cached_property
    def binaries(self) -> dict[Path, Binary]:
        pattern, binaries = _ANY if self.is_built_here else _USES_TORCH_OR_GPU, {}
        for path, file in self.files.items():
            if _is_library_with(pattern, path, file):
                with naming(f"{self.package.title}'s {path.name}"):
                    binaries[path] = read_binary(file)
        return binaries

    @property
    def uses_torch(self) -> bool:
        return any(_is_library_with(_USES_TORCH, path, self.files[path]) for path in self.binaries)

    @property
    def compiles_when_run(self) -> bool:
        return (
            not any(binary.targets for binary in self.binaries.values())
            and any(path.name.endswith(DEVICE_SUFFIXES) for path in self.files)
            and any(read_if_builder(file).compiles_when_run for file in self.files.values() if file.suffix == ".py")
        )

    @property
    def has_native_code(self) -> bool:
        return any(_LIBRARY.search(path.name) for path in self.files)

    @property
    def asks_for_capability(self) -> bool:
        """Only under `hipext run` does it hear that of the NVIDIA GPU that its kernels were compiled as."""
        if not capability_of(self.files[path] for path in self.binaries):
            return False
        sources = (file.read_bytes() for file in self.files.values() if file.suffix == ".py")
        return any(_ASKING.encode() in source and _ASKING in parse_script(source).names for source in sources)

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def module_of(self, path: Path) -> str:
        folders = path.parent.relative_to(self.root).parts if path.is_relative_to(self.root) else ()
        return ".".join([*folders, path.name.partition(".")[0]])

    def is_module(self, path: Path) -> bool:
        return path.name.partition(".")[0] in self.binaries[path].initialisers

    @property
    def top_modules(self) -> list[str]:
        """What a user imports: the outermost package around each binary, and the one of the wheel's own name."""
        names = [self.package.name.replace("-", "_")]
        names = [
            name for name in names if {self.root / name / "__init__.py", self.root / f"{name}.py"} & self.files.keys()
        ]
        for path in self.binaries:
            around = [folder for folder in path.parents if folder / "__init__.py" in self.files]
            if around or self.is_module(path):
                names.append(self.module_of(around[-1] if around else path))
        return sorted(set(names))

    def _is_rebuilt_since(self, manifest: Path) -> bool:
        """An editable package's binaries may be made again in other ways."""
        times = (self.files[path].stat().st_mtime for path in self.binaries)
        return bool(self.package.project) and max(times, default=0) > manifest.stat().st_mtime

    def contents(self) -> Contents:
        manifest = self.package.info / MANIFEST
        with naming(self.package.title):
            is_current = manifest.is_file() and not self._is_rebuilt_since(manifest)
            builds = read_builds(manifest.read_bytes()) if is_current else []
        binaries = {self.name_of(path): binary for path, binary in self.binaries.items()}
        name = WheelName(self.package.title, self.package.version, "", "")
        return Contents(name, self.package.version, builds, binaries, self.root)


def try_import(candidate: Candidate, trial: Trial) -> Loaded:
    results = trial.load([(None, name) for name in candidate.top_modules])
    return next((one for one in results if one.fails), Loaded())


def failed_import(candidate: Candidate, trial: Trial) -> Loaded | None:
    """Its binaries may load while its Python asks for a missing module. Other failures may need only a GPU."""
    starts = (candidate.files.get(candidate.root / name / "__init__.py") for name in candidate.top_modules)
    if not any(file and b"import" in file.read_bytes() for file in starts) or candidate.compiles_when_run:
        return None
    imported = try_import(candidate, trial)
    return imported if imported.failed_module else None


def _load_problem(candidate: Candidate, results: Mapping[Path, Loaded], host: Host, trial: Trial) -> str:
    """Of another builder's binaries, some may be meant not to load here: each may be for one version of a library."""
    # A missing Python module, as after `--no-deps`, says nothing against a binary.
    failed = {path: one for path, one in results.items() if one.fails and not one.lacks_module}
    certain = [path for path, one in failed.items() if one.is_for_other_torch]
    certain += [path for path in failed if candidate.is_built_here and candidate.is_module(path)]
    if failed and len(failed) == len(results) and not certain and try_import(candidate, trial).fails:
        certain = list(failed)
    if not certain:
        return ""
    name, failure = candidate.module_of(certain[0]), failed[certain[0]].failure
    return f"{name} does not load beside torch {host.torch.version}: {failure}"


def _missing_libraries(candidate: Candidate, results: Mapping[Path, Loaded]) -> list[str]:
    """A package may load a library of its own first, and so that one does not count."""
    with_gpu_code = [one for path, one in results.items() if candidate.binaries[path].targets]
    names = {one.missing_library if one.fails else "" for one in with_gpu_code}
    return sorted(names) if names.isdisjoint(["", *(path.name for path in candidate.files)]) else []


def judge(candidate: Candidate, host: Host, gpus: Sequence[Target], trial: Trial) -> Verdict:
    if not candidate.binaries:
        return Verdict()
    contents = build_in_use(candidate.contents(), host)
    if isinstance(contents, NoBuild):
        return Verdict(contents.reason)
    fit = judge_fit(contents, host, gpus)
    if fit.other_vendor or fit.other_torch:
        return Verdict(fit.problem, is_usable_in_part=bool(fit.other_vendor) and not candidate.is_built_here)
    # A package may hold binaries for both vendors, and choose among them.
    paths = [
        path
        for path, binary in candidate.binaries.items()
        if candidate.name_of(path) in contents.binaries and backends_of([binary]) <= {host.torch.backend}
    ]
    items = [(path, candidate.module_of(path) if candidate.is_module(path) else "") for path in paths]
    results = dict(zip(paths, trial.load(items), strict=True))
    extensions = [
        Extension(
            candidate.module_of(path),
            str(path),
            list(map(str, candidate.binaries[path].targets.get(host.backend, ()))),
            results[path].failure,
        )
        for path in paths
    ]
    verdict = Verdict(extensions=extensions, missing_libraries=_missing_libraries(candidate, results))
    if problem := _load_problem(candidate, results, host, trial):
        some_load = not all(one.fails for one in results.values())
        return replace(verdict, problem=problem, is_usable_in_part=some_load and not candidate.is_built_here)
    if fit.unserved:
        serves_some = len(fit.unserved) < len(gpus)
        return replace(verdict, problem=fit.problem, is_usable_in_part=serves_some or not candidate.is_built_here)
    return verdict
