"""The plan: what is built, for which targets and with which flags, and what is skipped and why."""

from dataclasses import dataclass
from typing import Literal

from hipext._archs.target import Release, Target
from hipext._config.model import Strings

OUT = "{out}"
"""Starts the name of a generated file or folder."""

Language = Literal["device", "c++", "c"]


@dataclass(frozen=True)
class Options:
    """The project's own part of a compile command."""

    defines: Strings = ()
    flags: Strings = ()
    include_dirs: Strings = ()
    system_include_dirs: Strings = ()
    forced_includes: Strings = ()
    openmp: bool = False
    half_operators: bool = False
    hipify: bool = True
    lean_headers: bool = True
    rdc: bool = False
    threads: int | None = None
    """nvcc's `--threads`, where the project asks for it."""


@dataclass(frozen=True)
class Unit:
    source: str
    language: Language
    targets: tuple[Target, ...]
    options: Options
    macros: Strings = ()
    """These tell other sources that this file, which could have been dropped, was built."""


@dataclass(frozen=True)
class Dialect:
    name: str
    reason: str
    """What decided, in words that can follow "since"."""
    capability: Release | None = None
    """The NVIDIA GPU that the `cuda` dialect has heard of, once it is built."""


@dataclass(frozen=True, kw_only=True)
class ExtensionPlan:
    name: str
    units: tuple[Unit, ...]
    dropped: Strings
    """Files that `overrides.files` left with no target."""
    targets: tuple[Target, ...]
    """Everything that any of its files is built for."""
    serves: tuple[Target, ...]
    """The requested targets that it will run on."""
    untested: tuple[Target, ...]
    macros: Strings
    device_options: Options
    host_options: Options
    link_flags: Strings
    libraries: Strings
    library_dirs: Strings
    generate: tuple[Strings, ...]
    stable_abi: Release | None
    abi3: Release | None
    allow_undefined_symbols: bool
    dialect: Dialect | None = None
    """On ROCm. Where the table and the settings leave it open, the build decides when it has read the sources."""
    warps: str | None = None
    """The same goes for the warp model."""

    @property
    def device_units(self) -> list[Unit]:
        return [unit for unit in self.units if unit.language == "device"]

    @property
    def is_translated(self) -> bool:
        """In a plan for ROCm."""
        return any(unit.options.hipify for unit in self.units)


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Plan:
    backend: str
    request: str
    """Which targets were asked for, and by what. Empty when no extension has targets."""
    extensions: tuple[ExtensionPlan, ...]
    skipped: tuple[Skipped, ...]
    switched_off: Strings
    """The names of those that an override's `skip` leaves out. Their files need not exist."""
    notices: Strings
    memory_per_job: int | None

    @property
    def has_generators(self) -> bool:
        return any(extension.generate for extension in self.extensions)

    @property
    def needs_toolkit(self) -> bool:
        return any(extension.device_units for extension in self.extensions)
