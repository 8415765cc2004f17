"""What one ROCm installation holds. Every packager puts its parts in other folders."""

import os
import platform
import re
import shutil
import sysconfig
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from hipext._archs.rocm import FIRST_HIP_WITH_GENERICS, SPIRV
from hipext._archs.target import Release
from hipext._machine.rocm_packages import SDK_CORE, SDK_DEVEL
from hipext._machine.toolkit import Toolkit, ToolkitError, existing, named_path, newest_first
from hipext._machine.torch_install import dotted, release_of
from hipext._system.process import last_line, probe

HIP_VERSION_HEADER = "include/hip/hip_version.h"
_LLVM_FOLDERS = [
    "llvm",  # AMD's packages and Arch's
    "lib/llvm",  # the pip SDK, which has no links
    "lib64/rocm/llvm",  # Fedora's and openSUSE's own clang for ROCm
    "lib64/llvm[0-9]*",  # Fedora 41 and earlier
    "lib/llvm-[0-9]*",  # Debian and Ubuntu
    "lib/llvm/[0-9]*",  # Gentoo
    ".",  # conda, and builds from source
]
_BITCODE_IN_LLVM = ["amdgcn/bitcode", "lib/clang/*/lib/amdgcn/bitcode", "lib/clang/*/amdgcn/bitcode"]
_BITCODE_IN_PREFIX = ["amdgcn/bitcode", "lib*/amdgcn/bitcode", "lib/*/amdgcn/bitcode"]


@dataclass(frozen=True)
class Prefix:
    """What can be read of an installation without starting its compiler."""

    root: Path
    origin: str
    hip: str
    version: str

    @property
    def has_libraries(self) -> bool:
        """Whether it has more than HIP. A device file with ATen's headers needs Thrust."""
        return any(os.path.isdir(self.root / name) for name in ("include/thrust", "include/hipccl/thrust"))

    def __str__(self) -> str:
        return f"{self.root} ({self.origin})"


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if os.access(path, os.R_OK) else ""


def _macro_version(header: Path, prefix: str) -> str | None:
    numbers = re.findall(rf"#define {prefix}_VERSION_(?:MAJOR|MINOR|PATCH)\s+(\d+)", _text(header))
    return ".".join(numbers) if len(numbers) == 3 else None


def read_prefix(root: Path, origin: str) -> Prefix:
    if root.name in (SDK_CORE, SDK_DEVEL):
        # Once `rocm-sdk init` has unpacked it, the development folder has links to all of the core's files.
        devel = root.with_name(SDK_DEVEL)
        root = devel if os.path.exists(devel / HIP_VERSION_HEADER) else root.with_name(SDK_CORE)
    hip = _macro_version(root / HIP_VERSION_HEADER, "HIP")
    if not hip:
        raise ToolkitError(f"{root} ({origin}) has no {HIP_VERSION_HEADER}")
    stated = re.match(r"\d+(\.\d+)+", _text(root / ".info/version"))
    version = stated[0] if stated else _macro_version(root / "include/rocm-core/rocm_version.h", "ROCM")
    return Prefix(root, origin, hip, version or dotted(release_of(hip)))


def _found(folders: Iterable[Path], patterns: Iterable[str]) -> list[Path]:
    return [path for folder in folders for pattern in patterns for path in newest_first(folder, pattern)]


def _own_bitcode(clang: Path, homes: list[Path]) -> list[Path]:
    """The device libraries that were installed for this very clang."""
    folders = _found([clang.parent.parent], _BITCODE_IN_LLVM)
    if major := re.fullmatch(r"llvm(\d+)", clang.parent.parent.name):
        folders += _found(homes, [f"lib/clang/{major[1]}/amdgcn/bitcode"])
    return folders


def _compiler(prefix: Prefix, homes: list[Path], environ: Mapping[str, str]) -> tuple[Path, Path | None]:
    """A clang and its device libraries. A distribution has several clangs, and libraries for one of them."""
    names = ("clang++", "amdclang++")
    if named := environ.get("HIP_CLANG_PATH"):
        clangs = _found([named_path(named)], names)
        if not clangs:
            raise ToolkitError(f"{named} (HIP_CLANG_PATH) has no clang++")
    else:
        clangs = _found(homes, [f"{folder}/bin/{name}" for folder in _LLVM_FOLDERS for name in names])
        if not clangs:
            raise ToolkitError(f"{prefix} has HIP's headers and no clang++. Set HIP_CLANG_PATH to the folder of one")
    clang = next((clang for clang in clangs if _own_bitcode(clang, homes)), clangs[0])
    if named := environ.get("HIP_DEVICE_LIB_PATH"):
        return clang, named_path(named)
    return clang, next(iter(_own_bitcode(clang, homes) or _found(homes, _BITCODE_IN_PREFIX)), None)


def _builtins(clang: Path, major: int) -> Path | None:
    machine = platform.machine()
    names = [f"linux/libclang_rt.builtins-{machine}.a", f"{machine}-*/libclang_rt.builtins.a"]
    folders = [clang.parent.parent, clang.resolve().parent.parent, *clang.parents[2:4]]
    return next(iter(_found(folders, [f"lib/clang/{major}/lib/{name}" for name in names])), None)


def _makes_spirv(clang: Path, major: int, environ: Mapping[str, str]) -> bool:
    """clang hands the last step to a translator, which only AMD's own packages bring."""
    path = os.pathsep.join([str(clang.parent), environ.get("PATH", "")])
    translators = ("amd-llvm-spirv", f"llvm-spirv-{major}", "llvm-spirv")
    return major >= 19 and any(shutil.which(name, path=path) for name in translators)


def open_toolkit(prefix: Prefix, runtime: Release, environ: Mapping[str, str]) -> Toolkit:
    """`runtime` is the HIP that torch brings, which will load the code."""
    root = prefix.root
    homes = [root.with_name(SDK_CORE), root] if root.name == SDK_DEVEL else [root]
    clang, bitcode = _compiler(prefix, homes, environ)
    # Without -nogpulib, clang 18 to 20 look for the device libraries even to list the processors.
    listing = probe([clang, "--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus"])
    text = listing.stdout + listing.stderr
    accepted = set(re.findall(r"^\s+(gfx\S+)$", text, re.MULTILINE))
    version = re.search(r"^.*clang version (\d+).*$", text, re.MULTILINE)
    if not accepted or not version:
        raise ToolkitError(f"{clang} ({prefix.origin}) cannot compile for AMD GPUs: {last_line(text)}")
    major = int(version[1])
    if min(release_of(prefix.hip), runtime) < FIRST_HIP_WITH_GENERICS:
        accepted = {name for name in accepted if not name.endswith("-generic")}
    elif _makes_spirv(clang, major, environ):
        accepted.add(SPIRV)
    multiarch = f"lib/{sysconfig.get_config_var('MULTIARCH') or ''}"
    return Toolkit(
        root=root,
        compiler=clang,
        version=prefix.version,
        identity=f"HIP {prefix.hip}, {version[0]}",
        origin=prefix.origin,
        accepted=frozenset(accepted),
        # From ROCm 10.1, libhipcxx is in `hipccl`, and Thrust, hipCUB and rocPRIM are moving there.
        include_dirs=existing([root / "include/hipccl", root / "include"]),
        library_dirs=existing(home / name for home in homes for name in ("lib", "lib64", multiarch)),
        hip_version=prefix.hip,
        clang=major,
        device_libraries=bitcode,
        builtins=_builtins(clang, major),
    )
