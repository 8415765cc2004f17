"""`[tool.hipext]`. This one model drives validation, the JSON schema and the reference page."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import MISSING, dataclass, field, replace

from packaging.specifiers import SpecifierSet

from hipext._archs.cuda import NVIDIA
from hipext._archs.rocm import AMD
from hipext._archs.target import CAPABILITIES, Entry, Release
from hipext._config import kinds
from hipext._config.kinds import BOOLEAN, SPECIFIER, TEXT, choice, key, list_of, matching, table
from hipext._errors import HipextError

BACKENDS = ("cuda", "rocm", "cpu")
DIALECTS = ("cuda", "hip")
WARP_MODELS = ("native", "cuda")
MACHINES = ("x86_64", "aarch64", "ppc64le", "s390x", "riscv64", "loongarch64")
MACHINE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}

Strings = tuple[str, ...]
_STRINGS = list_of(TEXT, "list of strings")
_GLOBS = list_of(TEXT, "list of globs")
_FOLDERS = list_of(TEXT, "list of folders")
_DEFINES = list_of(matching(r"[A-Za-z_]\w*(\([^)]*\))?(=.*)?", "NAME or NAME=value, without -D"), "list of strings")
_BACKENDS = list_of(choice(BACKENDS), "list of backends", or_one=True)
_MODULE = matching(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", 'a module name such as "fastops._C"')


@dataclass(frozen=True, kw_only=True)
class Table:
    where: str = field(default="", compare=False, repr=False)
    """The path of this table, for messages."""


@dataclass(frozen=True, kw_only=True)
class Block(Table):
    sources: Strings = key(_GLOBS, "C, C++, CUDA (`.cu`) and HIP (`.hip`) files.", ())
    exclude: Strings = key(_GLOBS, "Files to take out of the sources.", ())
    device_sources: Strings = key(_GLOBS, "Sources for the device compiler, whatever their suffix.", ())
    include_dirs: Strings = key(
        _FOLDERS, "Where the project's headers are. `{package:NAME}` is the folder of a build requirement.", ()
    )
    system_include_dirs: Strings = key(_FOLDERS, "Where vendored headers are. They are never hipified.", ())
    defines: Strings = key(_DEFINES, "Macros for every compiler, as `NAME` or `NAME=value`.", ())
    flags: Strings = key(_STRINGS, "For the device compiler. Outside `rocm`, nvcc's are translated for ROCm.", ())
    cxx_flags: Strings = key(_STRINGS, "For the host compiler.", ())
    link_flags: Strings = key(_STRINGS, "For the link.", ())
    libraries: Strings = key(_STRINGS, "Libraries to link, without `lib` and `.so`.", ())
    library_dirs: Strings = key(_FOLDERS, "Where those libraries are.", ())
    openmp: bool | None = key(BOOLEAN, "Compile host code with OpenMP, as `at::parallel_for` needs.")
    half_operators: bool | None = key(BOOLEAN, "Keep the half and bf16 operators that torch's flags turn off.")
    rdc: bool | None = key(BOOLEAN, "Relocatable device code, for device calls between files.")
    hipify: bool | None = key(BOOLEAN, "Translate CUDA names on ROCm. On unless set to `false`.")
    lean_headers: bool | None = key(BOOLEAN, "Skip what a file cannot reach of torch's headers. On unless `false`.")
    generate: tuple[Strings, ...] = key(
        list_of(_STRINGS, "list of argument lists"),
        "Commands that write sources, run with no shell. `{python}`, `{out}` and `{archs}` are filled in.",
        (),
    )
    require_files: Strings = key(_GLOBS, "Files that must exist, such as a submodule's or a generator's.", ())

    def __post_init__(self) -> None:
        if () in self.generate:
            raise HipextError(f"{self.where}.generate holds an empty command. Remove it.")


@dataclass(frozen=True, kw_only=True)
class VendorBlock(Block):
    archs: tuple[Entry, ...] | None = None
    needs: Strings = key(
        list_of(choice(CAPABILITIES), "list of capabilities", or_one=True), "What a target must have.", ()
    )
    version: SpecifierSet | None = key(SPECIFIER, "The toolkit versions that can compile this.")


_ARCHS = "The allowlist: targets, families and lower bounds."


@dataclass(frozen=True, kw_only=True)
class CudaBlock(VendorBlock):
    archs: tuple[Entry, ...] | None = key(kinds.targets(NVIDIA), _ARCHS)


@dataclass(frozen=True, kw_only=True)
class RocmBlock(VendorBlock):
    archs: tuple[Entry, ...] | None = key(kinds.targets(AMD), _ARCHS)
    dialect: str | None = key(
        choice(DIALECTS), "`cuda` compiles as nvcc would, and `hip` takes a port's own path. Unset, the sources decide."
    )
    warps: str | None = key(
        choice(WARP_MODELS), "In the `hip` dialect, whether a warp is a whole wave or has 32 lanes."
    )


@dataclass(frozen=True, kw_only=True)
class Section(Block):
    """A block with a sub-table for each backend."""

    cuda: CudaBlock | None = key(table(CudaBlock), "A block for CUDA builds only.")
    rocm: RocmBlock | None = key(table(RocmBlock), "A block for ROCm builds only.")
    cpu: Block | None = key(table(Block), "A block for CPU builds only.")

    def only_for(self, backend: str) -> Iterator[Block]:
        if block := getattr(self, backend):
            yield block


@dataclass(frozen=True, kw_only=True)
class Condition(Table):
    backend: Strings = key(_BACKENDS, "The backend is one of these.", ())
    torch: SpecifierSet | None = key(SPECIFIER, "torch's version matches.")
    cuda: SpecifierSet | None = key(SPECIFIER, "The backend is CUDA and the toolkit's version matches.")
    rocm: SpecifierSet | None = key(SPECIFIER, "The backend is ROCm and the toolkit's version matches.")
    arch: tuple[Entry, ...] = key(kinds.targets(None), "Any target that is built matches.", ())
    platform_machine: Strings = key(
        list_of(choice([*MACHINES, *MACHINE_ALIASES]), "list of processors", or_one=True),
        "The CPU's architecture is one of these, such as `x86_64` or `aarch64`.",
        (),
    )
    env: tuple[tuple[str, bool | str], ...] = key(
        kinds.ENVIRONMENT, "Each variable is on (`true`), off or unset (`false`), or equals the string.", ()
    )


@dataclass(frozen=True, kw_only=True)
class Override(Section):
    condition: Condition = key(table(Condition), "All of these must hold.", Condition(), name="if")
    files: Strings = key(_GLOBS, "The entry's compile options and targets hold for these files only.", ())
    skip: bool | None = key(BOOLEAN, "Leave the extension out of the build, even if it is not `optional`.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.skip is not None and self.files:
            raise HipextError(f"{self.where}: skip leaves out a whole extension. To leave out files, use `exclude`.")
        if self.skip is not None and self.condition.arch:
            raise HipextError(
                f"{self.where}: skip cannot go with if.arch. List the targets that the extension supports in "
                "`archs`, and make it `optional`."
            )
        if self.files and self.rocm and (self.rocm.warps or self.rocm.dialect):
            name = "warps" if self.rocm.warps else "dialect"
            raise HipextError(f"{self.where}: rocm.{name} holds for a whole extension, so it cannot go with `files`.")
        limits_targets = any(block and (block.archs or block.needs) for block in (self.cuda, self.rocm))
        if self.condition.arch and limits_targets and not self.files:
            raise HipextError(
                f"{self.where}: if.arch depends on the targets, so this entry cannot also set archs or needs. "
                "Add `files`, or use another condition."
            )


_OVERRIDES = list_of(table(Override), "list of tables")


@dataclass(frozen=True, kw_only=True)
class Extension(Section):
    name: str = key(_MODULE, "The module's full name. Required.", MISSING)
    backends: Strings = key(_BACKENDS, "Where it is built. The default is `cuda` and `rocm`.", ("cuda", "rocm"))
    optional: bool = key(BOOLEAN, "It may be skipped for lack of a target. Compile errors still fail.", False)
    stable_abi: Release | None = key(kinds.release((2, 9)), "Use torch's stable ABI: the oldest torch served.")
    abi3: Release | None = key(kinds.release((3, 9)), "Use Python's limited API: the oldest Python served.")
    allow_undefined_symbols: bool = key(BOOLEAN, "Do not check that its symbols and libraries will be found.", False)
    overrides: tuple[Override, ...] = key(_OVERRIDES, "Blocks that apply under a condition or to some files.", ())

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.backends:
            raise HipextError(f"{self.where}.backends is empty. Name one of {', '.join(BACKENDS)}.")


@dataclass(frozen=True, kw_only=True)
class Prebuilt(Table):
    urls: Strings = key(
        _STRINGS, "URL templates, indexes and folders. May hold `{name}`, `{version}`, `{label}`, `{filename}`.", ()
    )


@dataclass(frozen=True, kw_only=True)
class Project(Section):
    extensions: tuple[Extension, ...] = key(list_of(table(Extension), "list of tables"), "The modules to build.", ())
    overrides: tuple[Override, ...] = key(_OVERRIDES, "Overrides for every extension.", ())
    torch: SpecifierSet | None = key(SPECIFIER, "The torch versions that the sources compile against.")
    prebuilt: Prebuilt = key(table(Prebuilt), "Where to look for a wheel before compiling.", Prebuilt())
    memory_per_job: int | None = key(
        kinds.SIZE, "One compiler's memory. The default is 3 GB with torch's heavy headers, else 1 GB."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        # One name may be declared once for each backend.
        seen = set()
        for extension in self.extensions:
            for backend in set(extension.backends):
                if (extension.name, backend) in seen:
                    raise HipextError(f"{extension.where}.name: {extension.name} is declared twice for {backend}.")
                seen.add((extension.name, backend))

    def for_backend(self, backend: str) -> list[Extension]:
        return [extension for extension in self.extensions if backend in extension.backends]

    def without(self, names: Container[str]) -> Project:
        return replace(self, extensions=tuple(one for one in self.extensions if one.name not in names))
