"""A ROCm of the rig, laid out as each of its packagers does it. A layout holds no more than the real packages."""

import os
import re
import shutil
from dataclasses import dataclass, field
from functools import cache

from tests.rig import prepared, rocm, rocm_torch
from tests.rig.debian import MULTIARCH

_PROGRAMS = ["clang", "clang++", "lld", "ld.lld", "clang-offload-bundler", "llvm-mc", "llvm-objcopy"]


@dataclass(frozen=True)
class Layout:
    """`prefix` is below the system's root, and the rest below `prefix`. `{clang}` is clang's major version."""

    prefix: str
    llvm: str
    bitcode: str
    libraries: str = "lib"
    links: dict = field(default_factory=dict)
    states_version: bool = True
    """Whether `.info/version` is there."""
    other_clang: str = ""
    """The distribution's default clang, which has no device libraries."""


SYSTEMS = {
    # AMD's packages up to 7.2.
    "amd": Layout(
        "opt/rocm-{version}",
        "lib/llvm",
        "lib/llvm/lib/clang/{clang}/lib/amdgcn/bitcode",
        links={"llvm": "lib/llvm", "amdgcn": "lib/llvm/lib/clang/{clang}/lib/amdgcn"},
    ),
    # AMD's later packages: TheRock's `build_package.py` and `base/aux-overlay`.
    "therock": Layout(
        "opt/rocm/core-{release}",
        "lib/llvm",
        "lib/llvm/amdgcn/bitcode",
        links={"llvm": "lib/llvm", "amdgcn": "lib/llvm/amdgcn"},
    ),
    # The PKGBUILDs of rocm-llvm and rocm-device-libs.
    "arch": Layout("opt/rocm", "llvm", "amdgcn/bitcode"),
    # `rocm-compilersupport.spec` and `rocclr.spec`, from ROCm 6.3 on, and for 6.2.
    "fedora": Layout(
        "usr",
        "lib64/rocm/llvm",
        "lib64/rocm/llvm/lib/clang/{clang}/amdgcn/bitcode",
        "lib64",
        states_version=False,
        other_clang="bin/clang++",
    ),
    "fedora-41": Layout(
        "usr",
        "lib64/llvm{clang}",
        "lib/clang/{clang}/amdgcn/bitcode",
        "lib64",
        states_version=False,
        other_clang="bin/clang++",
    ),
    "debian": Layout(
        "usr",
        "lib/llvm-{clang}",
        "lib/llvm-{clang}/lib/clang/{clang}/amdgcn/bitcode",
        f"lib/{MULTIARCH}",
        states_version=False,
        other_clang="lib/llvm-99/bin/clang++",
    ),
}
# TheRock's `build_python_packages.py` and `py_packaging.py`: the compiler and HIP, and no other library's headers.
_SDK_CORE = Layout("_rocm_sdk_core", "lib/llvm", "lib/llvm/amdgcn/bitcode")


def _share(source, target):
    """As a copy with no symbolic links, at no cost in space."""
    if source.is_dir():
        shutil.copytree(source, target, copy_function=lambda old, new: os.link(os.path.realpath(old), new))
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        os.link(source.resolve(), target)


def _lay_out(layout, source, folder):
    """Gives the runtime's file, which has the name that programs ask for."""
    [resources] = (path for path in (source / "llvm/lib/clang").iterdir() if path.name.isdecimal())
    version = rocm.version(source)
    names = {"clang": resources.name, "version": version, "release": version.rpartition(".")[0]}
    prefix = folder / layout.prefix.format(**names)
    llvm = prefix / layout.llvm.format(**names)
    for program in _PROGRAMS:
        _share(source / "llvm/bin" / program, llvm / "bin" / program)
    for library in (source / "llvm/lib").glob("*.so.*"):
        if library.exists() and not re.match("lib(amd|hip|hsa)", library.name):
            _share(library, llvm / "lib" / library.name)
    for name in ("include", "lib"):
        _share(resources / name, llvm / "lib/clang" / resources.name / name)
    _share(source / "amdgcn/bitcode", prefix / layout.bitcode.format(**names))
    for name in ("include/hip", "share/hip"):
        _share(source / name, prefix / name)
    if layout.states_version:
        _share(source / ".info", prefix / ".info")
    for name, target in layout.links.items():
        (prefix / name).symlink_to(target.format(**names))
    if layout.other_clang:
        (prefix / layout.other_clang).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(shutil.which("false"), prefix / layout.other_clang)
    soname = f"libamdhip64.so.{rocm.hip_version(source).partition('.')[0]}"
    _share(source / "lib" / soname, prefix / layout.libraries / soname)
    return prefix / layout.libraries / soname


@cache
def system(name, source):
    """The root folder of a machine that has HIP and its compiler from that packager."""

    def make(folder):
        runtime = _lay_out(SYSTEMS[name], source, folder)
        runtime.with_name("libamdhip64.so").symlink_to(runtime.name)

    return prepared(f"layout-{name}", __file__, make, source)


@cache
def pip_sdk():
    """A `site-packages` as `pip install torch` leaves it: torch, and the core of ROCm 7.2, whose runtime it loads."""
    source = rocm.toolkit()

    def make(site):
        rocm_torch.make(site, source, _lay_out(_SDK_CORE, source, site))
        (site / "_rocm_sdk_core/__init__.py").touch()

    return prepared("layout-pip-sdk", __file__, make, source, rocm_torch.overlay())
