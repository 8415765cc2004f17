"""ROCm 7.2 from Debian: the real compiler, headers and device libraries, and a runtime with no device.

Debian has it in `experimental` and `sid`, which move on. `old_rocm` comes from sources that do not.
"""

import re
import shutil
from functools import cache

from tests.rig import MovedOnError, UnavailableError, prepared, run
from tests.rig.debian import MULTIARCH, Archive

RELEASE, _CLANG = "7.2", 22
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
    functions = set(re.findall(r"(?:hipError_t|\nint)\s+(\w+)\s*\(", header)) | {"hipGetDevicePropertiesR0600"}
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
    major = _CLANG
    rocm_packages = [f"rocm-device-libs-{major}", *(f"lib{name}-dev" for name in _HEADERS)]
    versions = newest.unpack(["hipcc", *rocm_packages], work)
    if moved := [name for name in rocm_packages if not versions[name].startswith(f"{RELEASE}.")]:
        raise UnavailableError(f"{moved[0]} is now {versions[moved[0]]}")
    version = versions["libamdhip64-dev"].partition("-")[0].partition("+")[0]
    libraries = [name for name in system.dependencies(f"libllvm{major}") if re.match("lib(z3|edit|xml2)", name)]
    system.unpack([*(name.format(major) for name in _LLVM), *libraries], work)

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
    return (root / ".info/version").read_text().strip().partition("-")[0]


@cache
def _toolkit_or_reason():
    """A failure is remembered too, since each try refreshes apt's lists."""
    try:
        return prepared("rocm", __file__, _make)
    except UnavailableError as reason:
        return " ".join(str(reason).split())


def toolkit():
    if isinstance(found := _toolkit_or_reason(), str):
        raise MovedOnError(f"needs ROCm {RELEASE}, which Debian does not supply today: {found}")
    return found
