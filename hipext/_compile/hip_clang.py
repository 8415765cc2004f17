"""AMD's toolchain. clang is driven directly: hipcc is legacy, and runs nvcc when it finds no clang."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from hipext import _console as console
from hipext._archs.rocm import FIRST_HIP_WITH_GENERICS
from hipext._archs.target import Release, Target
from hipext._compile.helper.files import CLANG
from hipext._compile.inputs import Inputs
from hipext._compile.toolchain import INCLUDE, Toolchain, uses_rdc
from hipext._machine.compilers import gcc_folder
from hipext._machine.toolkit import Toolkit
from hipext._machine.torch_install import release_of
from hipext._plan.model import ExtensionPlan, Unit
from hipext._portability.findings import has_compat
from hipext._sources.text import Text, encode
from hipext._system.files import digest_of
from hipext._translate import vector_types

_CLANG_ONLY_HEADER = re.compile(r"(cuda|hip/hip)_(bf16|fp8)\.h")
# These find HIP's vector types beside themselves, and not on the search path.
_HALF_HEADER = re.compile(r"(cuda|hip/hip)_(fp16|bf16|fp8)\.h")
# The LLVM that each runtime unpacks device code with. That of HIP 7.2 knows every format so far.
_RUNTIME_LLVM = {(6, 2): 18, (6, 3): 18, (6, 4): 19, (7, 0): 20, (7, 1): 20}
# Code that C++ leaves undefined works under nvcc in these ways, and clang would take it for code that is never reached.
_FORGIVING = (
    "-Xclang=-no-enable-noundef-analysis",  # A variable that only one lane has set is passed to a shuffle.
    "-fno-strict-return",
    "-fno-strict-aliasing",
    "-fno-strict-float-cast-overflow",
    "-fwrapv",  # A hash multiplies signed integers, and then shifts the sign in.
)
# clang's errors for what nvcc takes.
_LENIENT = ("-Wno-c++11-narrowing", "-Wno-register")
# Each round of repairs answers the errors that were shown, and costs a compile.
_ERROR_LIMIT = "-ferror-limit=200"
# What the translation writes for device code, in a header that a host file may read too.
_MARKS = ("-DHIPEXT_OWN_TEMPLATE=", "-D__hipext_clamp=0")
# `compat/launches.h` has the wrappers.
_WRAPPED = (
    "hipLaunchKernel",
    "hipLaunchKernel_spt",
    "hipLaunchCooperativeKernel",
    "__hipRegisterFunction",
    "hipFuncSetAttribute",
)


def _can_compress(toolkit: Toolkit, runtime: Release, targets: Sequence[Target]) -> bool:
    """torch's runtime unpacks the code, and may not know the format of a newer toolkit or a newer clang."""
    # Before 7.0, it may not find generic or SPIR-V code in a compressed bundle.
    if runtime < (7, 0) and any(target.compiler_name.endswith(("-generic", "spirv")) for target in targets):
        return False
    return (6, 2) <= toolkit.hip <= runtime and 18 <= toolkit.clang <= _RUNTIME_LLVM.get(runtime, toolkit.clang)


class HipClang(Toolchain):
    hipifies = True

    @cached_property
    def _gcc_folder(self) -> Path | None:
        return gcc_folder(self.cxx)

    @cached_property
    def _clang(self) -> list[str]:
        assert self.host.toolkit
        command = [self.program()]
        # clang takes the newest gcc that it sees, which often has no C++ headers installed.
        if self.host.toolkit.clang >= 16 and self._gcc_folder:
            command.append(f"--gcc-install-dir={self._gcc_folder}")
        # From 18, clang mangles some of torch's templates differently from the gcc that built torch.
        if self.host.toolkit.clang >= 18:
            command.append("-fclang-abi-compat=17")
        return command

    @cached_property
    def _device_flags(self) -> list[str]:
        toolkit = self.host.toolkit
        assert toolkit
        root = self.workspace.short(toolkit.root)
        # Left to itself, clang follows HIP_PATH to another ROCm, and takes a HIP with no version file for 3.5.
        flags = [f"--rocm-path={root}", f"--hip-path={root}", f"--hip-version={toolkit.hip_version}"]
        if toolkit.device_libraries:
            flags.append(f"--rocm-device-lib-path={self.workspace.short(toolkit.device_libraries)}")
        return flags

    def _target_flags(self, targets: Sequence[Target]) -> list[str]:
        assert self.host.toolkit and self.host.torch.hip
        flags = ["--offload-compress"] * _can_compress(self.host.toolkit, release_of(self.host.torch.hip), targets)
        flags += [f"--offload-arch={target}" for target in targets]
        # Generic targets need version 6 of the code object's format. clang's default depends on its own age.
        if any(target.compiler_name.endswith("-generic") for target in targets):
            flags.append("-mcode-object-version=6")
        elif release_of(self.host.torch.hip) < FIRST_HIP_WITH_GENERICS:
            flags.append("-mcode-object-version=5")
        return flags

    def device_command(self, unit: Unit) -> list[str]:
        return [
            *self._clang,
            *("-x", "hip", "-fPIC"),
            *self._device_flags,
            *self._target_flags(unit.targets),
            "-fgpu-rdc" if unit.options.rdc else "-fno-gpu-rdc",
            *(["-O1", "-g"] if self.debug else ["-O3"]),
            *_FORGIVING,
            *_LENIENT,
            _ERROR_LIMIT,
            *(self._vector_types if has_compat(unit.options) else ()),
            *self._compat_header(),
        ]

    @cached_property
    def _vector_types(self) -> list[str]:
        """Puts the edited header before HIP's. It lies among hipext's own, where a precompiled header finds it."""
        folders = self.host.toolkit.include_dirs if self.host.toolkit else ()
        if not (path := next(filter(Path.is_file, (folder / vector_types.HEADER for folder in folders)), None)):
            return []
        if not (edited := vector_types.with_last_resort_operators(Text.read(str(path)))):
            console.notice(f"hipext does not know this {path}, so its operators may win over a package's own.")
            return []
        folder = f"{self.workspace.short(INCLUDE)}/edited/{digest_of(edited)[:12]}"
        self.workspace.write(f"{self.workspace.path_of(folder)}/{vector_types.HEADER}", encode(edited))
        return ["-isystem", folder]

    def _compat_header(self) -> list[str]:
        return ["-include", f"{self.workspace.short(INCLUDE)}/hipext/rocm_compat.h"]

    def host_flags(self, inputs: Inputs) -> list[str]:
        if inputs.unit.language != "c++":
            return list(_MARKS)
        flags = [*_MARKS, *self._vector_types] if has_compat(inputs.unit.options) else []
        if inputs.needs_compat:
            return flags + self._compat_header()
        is_bypassed = flags and any(map(_HALF_HEADER.fullmatch, inputs.closure.external))
        return [*flags, "-include", "hip/hip_vector_types.h"] if is_bypassed else flags

    def seed_flags(self, seed: str) -> list[str]:
        return [f"-cuid={seed}"]  # By default a hash of the file's real path.

    def wrapped(self, compiler: str, inputs: Inputs) -> str:
        """A port was tried on AMD's GPUs, and may count on what they do with a long shift."""
        dialect = inputs.extension.dialect
        if inputs.unit.language != "device" or not dialect or dialect.name != "cuda":
            return compiler
        return str(self.workspace.folder / CLANG) if self.has_server else CLANG

    def preprocess_only(self) -> list[str]:
        return ["-E", "--offload-host-only"]

    def cxx_command(self, inputs: Inputs) -> list[str]:
        headers = [*inputs.closure.external, *inputs.headers.forced_includes]
        if self.host.toolkit and any(map(_CLANG_ONLY_HEADER.fullmatch, headers)):
            return [*self._clang, "-fno-strict-return", *_LENIENT]
        return super().cxx_command(inputs)

    def link_command(self, extension: ExtensionPlan) -> list[str]:
        wraps = [f"-Wl,--wrap={name}" for name in _WRAPPED if extension.device_units]
        if not uses_rdc(extension):
            return super().link_command(extension) + wraps
        return [
            *self._clang,
            *wraps,
            *("--hip-link", "-fgpu-rdc", "-no-hip-rt", "-fno-rtlib-add-rpath"),
            *self._device_flags,
            *self._target_flags(extension.targets),
        ]

    def runtime_archives(self) -> list[str]:
        """clang's host code calls functions, such as `__truncsfbf2`, that the libgcc of gcc 12 lacks."""
        builtins = self.host.toolkit and self.host.toolkit.builtins
        if not builtins:
            return []
        # libgcc stays first, so that clang's library supplies only what would otherwise be undefined.
        libgcc = [str(self._gcc_folder / "libgcc.a")] if self._gcc_folder else []
        return [*libgcc, f"{self.workspace.short(builtins.parent)}/{builtins.name}"]
