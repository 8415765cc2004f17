"""AMD's toolchain. clang is driven directly: hipcc is legacy, and runs nvcc when it finds no clang."""

import re
from functools import cached_property

from hipext._compile.inputs import Inputs
from hipext._compile.toolchain import INCLUDE, Toolchain, uses_rdc
from hipext._host.compilers import gcc_folder
from hipext._host.torch_install import release_of
from hipext._plan.model import ExtensionPlan, Unit

_CLANG_ONLY_HEADER = re.compile(r"(cuda|hip/hip)_(bf16|fp8)\.h")


class HipClang(Toolchain):
    hipifies = True

    @cached_property
    def _clang(self) -> list[str]:
        assert self.host.toolkit
        version = re.search(r"clang version (\d+)", self.host.toolkit.identity)
        major = int(version[1]) if version else 0
        command = [self.program()]
        # clang takes the newest gcc that it sees, which often has no C++ headers installed.
        if major >= 16 and (folder := gcc_folder(self.cxx)):
            command.append(f"--gcc-install-dir={folder}")
        # From 18, clang mangles some of torch's templates differently from the gcc that built torch.
        return command + ["-fclang-abi-compat=17"] * (major >= 18)

    @cached_property
    def _device_flags(self) -> list[str]:
        toolkit = self.host.toolkit
        assert toolkit and self.host.torch.hip
        flags = [f"--rocm-path={self.workspace.short(toolkit.root)}"]
        if toolkit.device_libraries:
            flags.append(f"--rocm-device-lib-path={self.workspace.short(toolkit.device_libraries)}")
        # torch's runtime unpacks the code, and may not know a newer toolkit's format.
        return flags + ["--offload-compress"] * ((6, 2) <= toolkit.hip <= release_of(self.host.torch.hip))

    def device_command(self, unit: Unit) -> list[str]:
        return [
            *self._clang,
            *("-x", "hip", "-fPIC"),
            *self._device_flags,
            *(f"--offload-arch={target}" for target in unit.targets),
            "-fgpu-rdc" if unit.options.rdc else "-fno-gpu-rdc",
            *(["-O1", "-g"] if self.debug else ["-O3"]),
            *("-include", f"{self.workspace.short(INCLUDE)}/hipext/rocm_compat.h"),
        ]

    def seed_flags(self, seed: str) -> list[str]:
        return [f"-cuid={seed}"]  # By default a hash of the file's real path.

    def preprocess_only(self) -> list[str]:
        return ["-E", "--offload-host-only"]

    def cxx_command(self, inputs: Inputs) -> list[str]:
        if self.host.toolkit and any(map(_CLANG_ONLY_HEADER.fullmatch, inputs.closure.external)):
            return list(self._clang)
        return super().cxx_command(inputs)

    def link_command(self, extension: ExtensionPlan) -> list[str]:
        if not uses_rdc(extension):
            return super().link_command(extension)
        return [
            *self._clang,
            *("--hip-link", "-fgpu-rdc", "-no-hip-rt", "-fno-rtlib-add-rpath"),
            *self._device_flags,
            *(f"--offload-arch={target}" for target in extension.targets),
        ]
