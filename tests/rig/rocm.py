"""A ROCm prefix from Debian: the real compiler, headers and device libraries, and a runtime with no device."""

import re
import shutil
from functools import cache

from tests.rig import UnavailableError, prepared, run
from tests.rig.debian import MULTIARCH, Archive

_LLVM = [
    "libllvm{}",
    "libclang-cpp{}",
    "libclang-common-{}-dev",
    "libclang-rt-{}-dev",
    "clang-{}",
    "clang-tools-{}",
    "lld-{}",
    "llvm-{}",
]
_HEADERS = [
    "amdhip64",
    "hipblas",
    "hipblas-common",
    "hipblaslt",
    "hipsparse",
    "hipsolver",
    "rocblas",
    "rocthrust",
    "rocprim",
    "hipcub",
]
_NO_DEVICE = 100


def _runtime_source(root):
    """Every function that the header declares reports that there is no device."""
    header = (root / "include/hip/hip_runtime_api.h").read_text()
    functions = set(re.findall(r"hipError_t\s+(\w+)\s*\(", header)) | {"hipGetDevicePropertiesR0600"}
    registration = ["RegisterFunction", "RegisterVar", "RegisterManagedVar", "UnregisterFatBinary"]
    return "\n".join(
        [
            "static void *handle;",
            "void **__hipRegisterFatBinary(void) { return &handle; }",
            *(f"void __hip{name}(void) {{}}" for name in registration),
            *(f'const char *hipGetError{name}(void) {{ return "no device"; }}' for name in ("String", "Name")),
            *(
                f"int {name}(void) {{ return {0 if name.startswith('__') else _NO_DEVICE}; }}"
                for name in sorted(functions)
            ),
        ]
    )


def _add_hipcc(root, usr, archive):
    """Only torch's own builder, the baseline, runs it. It may need a newer glibc than the system's."""
    archive.unpack(["libc6", "libstdc++6", "libgcc-s1"], root / ".glibc")
    glibc = root / ".glibc/usr/lib" / MULTIARCH
    for name in ("hipcc", "hipconfig"):
        shutil.copy(usr / "bin" / name, root / "bin")
        loader = next(glibc.glob("ld-linux*"))
        run("patchelf", "--set-interpreter", loader, "--force-rpath", "--set-rpath", glibc, root / "bin" / name)


def _make(root):
    work = root / ".work"
    system, newest = Archive(work / "system"), Archive(work / "newest", ["sid", "experimental"])
    offered = (name.rpartition("-")[2] for name in newest.names("rocm-device-libs-"))
    usable = [int(major) for major in offered if f"clang-{major}" in system.names("clang-")]
    if not usable:
        raise UnavailableError("Debian has ROCm's device libraries for no clang of this release")
    major = max(usable)
    libraries = [name for name in system.dependencies(f"libllvm{major}") if re.match("lib(z3|edit|xml2)", name)]
    system.unpack([*(name.format(major) for name in _LLVM), *libraries], work)
    packages = ["hipcc", f"rocm-device-libs-{major}", *(f"lib{name}-dev" for name in _HEADERS)]
    version = newest.unpack(packages, work)["libamdhip64-dev"].partition("-")[0].partition("+")[0]

    usr = work / "usr"
    for name in ("bin", "include", "share", ".info", "amdgcn", f"lib/{MULTIARCH}"):
        (root / name).mkdir(parents=True)
    (usr / f"lib/llvm-{major}").rename(root / "lib/llvm")  # clang finds ROCm from its own real path.
    for library in (usr / "lib" / MULTIARCH).iterdir():
        if re.match("lib(LLVM|clang-cpp|z3|edit|xml2)", library.name):
            library.rename(root / "lib" / MULTIARCH / library.name)
            if not (beside := root / "lib/llvm/lib" / library.name).is_symlink() and not beside.exists():
                beside.symlink_to(f"../../{MULTIARCH}/{library.name}")
    (root / f"lib/llvm-{major}").symlink_to("llvm")
    (root / "llvm").symlink_to("lib/llvm")
    (root / "amdgcn/bitcode").symlink_to(f"../lib/llvm/lib/clang/{major}/amdgcn/bitcode")
    for entry in (usr / "include").iterdir():
        if entry.name.startswith(("hip", "roc", "thrust")):
            entry.rename(root / "include" / entry.name)
    (usr / "share/hip").rename(root / "share/hip")
    (root / ".info/version").write_text(f"{version}\n")
    _add_hipcc(root, usr, newest)
    soname = f"libamdhip64.so.{hip_version(root).partition('.')[0]}"
    run(
        "gcc",
        "-shared",
        "-fPIC",
        f"-Wl,-soname,{soname}",
        "-xc",
        "-",
        "-o",
        root / "lib" / soname,
        input=_runtime_source(root),
    )
    (root / "lib/libamdhip64.so").symlink_to(soname)
    shutil.rmtree(work)
    run(root / "llvm/bin/clang++", "--version")


def hip_version(root):
    return ".".join(re.findall(r"HIP_VERSION_(?:MAJOR|MINOR|PATCH)=(\d+)", (root / "share/hip/version").read_text()))


def version(root):
    return (root / ".info/version").read_text().strip()


@cache
def toolkit():
    return prepared("rocm", __file__, _make)
