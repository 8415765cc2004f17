"""Likely causes of a failed compile or link. Each is named only where the compiler's own words show it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hipext._compile.inputs import Inputs
from hipext._errors import FULL_DISK, SAYS_FULL_DISK, Obstacle
from hipext._machine.facts import Host
from hipext._machine.rocm_packages import header_cure


@dataclass(frozen=True)
class _TwoCures:
    """A maintainer edits the table. The owner of somebody else's package has only variables and settings."""

    cause: str
    for_maintainer: str
    for_owner: str


_Cause = str | _TwoCures


class Likely(NamedTuple):
    obstacle: Obstacle
    text: str


_MISSING_HEADER = re.compile(
    r"""fatal error: '?([^\s':]+)(?:' file not found|: No such file)|cannot open source file "([^"]+)\""""
)
_MACHINE: dict[str, _Cause] = {
    r"Killed|signal 9|code=137|[Oo]ut of memory|Cannot allocate memory|std::bad_alloc": (
        "The compiler was killed, most likely for lack of memory. Lower the jobs setting or MAX_JOBS; "
        "a maintainer can raise memory-per-job."
    ),
    SAYS_FULL_DISK: FULL_DISK,
    r"relocation truncated to fit|relocation .* out of range|failed to convert GOTPCREL": (
        "The library passes 2 GB, the most that x86-64 can link. Build fewer targets, drop +PTX, "
        "or split the extension in two."
    ),
    r"unsupported (GNU|clang) version": (
        "The host compiler is too new for this nvcc. Install a version that the message allows and name it, "
        "as in CXX=g++-13."
    ),
    r"'(cmath|cstdlib|type_traits|limits)' file not found|Could not find standard C\+\+ header": (
        "ROCm's clang finds no C++ library headers. Install the g++ of the gcc version that it uses "
        "(Debian and Ubuntu: libstdc++-N-dev), or set CXX to a complete g++."
    ),
    r"cannot find ROCm device library for ": (
        "ROCm's device libraries are older than its clang. Install those of the same release, or leave this target out."
    ),
    r"cannot find ROCm device library": (
        "Install rocm-device-libs (Debian and Ubuntu: rocm-device-libs-N, for clang N), "
        "or set HIP_DEVICE_LIB_PATH to its bitcode folder."
    ),
    r"Unsupported \.version [\d.]+; current version is": (
        "nvcc's nvvm is newer than its ptxas, as when pip's nvidia-nvvm is not pinned. Install them together: "
        'pip install "cuda-toolkit[nvcc,nvvm,crt]=={toolkit}.*".'
    ),
    r"cannot find -l|unable to find library": _TwoCures(
        "A library is missing.",
        "Install it, or add its folder to library-dirs.",
        "Install it, or add its folder to LIBRARY_PATH.",
    ),
    r"unknown argument|unsupported option|[Uu]nknown option|unrecognized command.line option": _TwoCures(
        "This compiler does not take that flag.",
        "A vendor's own flags belong in cuda.flags or rocm.flags.",
        "If it is from your CXXFLAGS or LDFLAGS, take it out. Otherwise report the flag to hipext.",
    ),
}
_TARGETS: dict[str, _Cause] = {
    r"local memory \((\d+)\) exceeds limit \((\d+)\)": _TwoCures(
        r"A kernel needs \1 bytes of shared memory, and {target} allows a block \2.",
        "Use less, or leave that target out of rocm.archs.",
        "The package needs a port to that GPU.",
    ),
    r"The image/texture API not supported on the device": _TwoCures(
        "{target} has no texture units, so a kernel for it cannot read a texture or a surface.",
        "Read the memory through a pointer, or leave that target out of rocm.archs.",
        "The package needs a port to that GPU. If yours is another, name it alone in HIPEXT_ARCHS.",
    ),
    r"no (?:member|type) named '(?:this_cluster|cluster_group)'": _TwoCures(
        "This uses clusters of blocks, which only NVIDIA GPUs from compute capability 9.0 have.",
        "Guard it with `#ifndef USE_ROCM` and give ROCm another path.",
        "The package needs a port to ROCm.",
    ),
    r"uses too much shared data \(0x\w+ bytes, 0x\w+ max\)": (
        "A kernel has more than 48 KB of static shared memory. Use dynamic shared memory, which hipext::launch allows."
    ),
    r"requires \.target sm_(\d+)(\d)([af]?) or higher": _TwoCures(
        r"This needs compute capability \1.\2\3, and an older target is being built.",
        r'Set cuda.archs = [">=\1.\2"], or guard it with `#if __CUDA_ARCH__ >= \g<1>\g<2>0`.',
        r"If your GPU has that capability, name it alone, as in HIPEXT_ARCHS=\1.\2\3.",
    ),
    r"not supported on \.target '(sm_\w+)'": _TwoCures(
        r"\1 lacks this instruction.",
        "List the targets that have it in cuda.archs, or guard it with `__CUDA_ARCH__`.",
        "If your GPU has it, name that GPU alone in HIPEXT_ARCHS.",
    ),
}
_OLD_CODE: dict[str, _Cause] = {
    r"hidden symbol [`'\"]?[^\n]*isn't defined|undefined hidden symbol|static-global-template-stub": _TwoCures(
        "From CUDA 13, a kernel template can be launched only from a file that defines it.",
        "Add -static-global-template-stub=false and -device-entity-has-hidden-visibility=false to cuda.flags.",
        'Set NVCC_APPEND_FLAGS="-static-global-template-stub=false -device-entity-has-hidden-visibility=false".',
    ),
    r"DeprecatedTypeProperties.*ScalarType|scalar_type.*DeprecatedTypeProperties": (
        "torch no longer dispatches on `tensor.type()`. Write `tensor.scalar_type()`."
    ),
    r"__hip_bfloat162?\W{1,3} ?(was not declared|does not name a type)|incomplete type \W__hip_bfloat16": (
        "On CUDA, cuBLAS's and torch's headers bring the bf16 types. On ROCm, include <cuda_bf16.h>."
    ),
    r"(overloaded function .lerp|conflicts with.*\blerp\(|\blerp\(.*conflicts with|call to .lerp. is ambiguous)": (
        "From C++20, which this torch needs, <math.h> has a global `lerp`. Give the project's own another name."
    ),
    r"\bAT_CHECK\b": "torch has removed AT_CHECK. Write TORCH_CHECK.",
    r"\b(THCudaCheck|THCCeilDiv|THCState|THCudaMalloc|THCudaFree)\b": (
        "torch has removed THC. Write C10_CUDA_CHECK for THCudaCheck, at::ceil_div for THCCeilDiv, and "
        "allocate with at::empty."
    ),
    r"u?int(8|16|32|64|ptr)_t\W{1,3} ?"
    r"(does not name a type|was not declared|has not been declared|is undefined|in namespace)"
    r"|(unknown type name|has no member) \W+u?int(8|16|32|64|ptr)_t": _TwoCures(
        "From gcc 13, other standard headers no longer bring <cstdint>.",
        "Include it, or add -include cstdint to flags and cxx-flags.",
        'Set CPPFLAGS="-include cstdint".',
    ),
    r'identifier "L?(?:FLT|DBL)_[A-Z_0-9]+" is undefined': _TwoCures(
        "From CUDA 13, the toolkit's headers no longer bring <cfloat>.",
        "Include it, or add -include cfloat to flags.",
        'Set NVCC_APPEND_FLAGS="-include cfloat".',
    ),
    r'namespace "cub" has no member "(Sum|Max|Min|Equality|Inequality|Difference|Division)"': (
        r"CCCL 3, in CUDA 13, has removed cub::\1. Use cuda::std::plus<>, cuda::maximum<>, cuda::minimum<> or "
        "their like, from <cuda/std/functional> and <cuda/functional>."
    ),
    r'namespace "cub" has no member "(\w+(?:Input|Output)Iterator)"': (
        r"CCCL 3, in CUDA 13, has removed cub::\1. Use the iterator of that purpose from <thrust/iterator/>."
    ),
    r'namespace "cub" has no member "(LaneId|WarpId|LaneMask\w+|CTA_SYNC|WARP_\w+|BFE|BFI)"': (
        r"CCCL 3, in CUDA 13, has removed cub::\1. Use CUDA's own function, or the register from <cuda/ptx>."
    ),
    r'namespace "thrust" has no member "(unary_function|binary_function|identity|optional)"': (
        r"CCCL 3, in CUDA 13, has removed thrust::\1. Drop the base class, or use the one in cuda::std."
    ),
    r"cudaDeviceProp\W+ has no member (?:named )?\W+(clockRate|memoryClockRate|computeMode|deviceOverlap"
    r"|kernelExecTimeoutEnabled|singleToDoublePrecisionPerfRatio|cooperativeMultiDeviceLaunch|maxTexture1DLinear)\b": (
        r"CUDA 13 has removed cudaDeviceProp::\1. Ask cudaDeviceGetAttribute."
    ),
    r"\bcudaThread(Synchronize|Exit|[GS]etLimit|[GS]etCacheConfig)\W{1,3} ?(is undefined|was not declared)": (
        "CUDA 13 has removed the cudaThread functions. Use those that start with cudaDevice."
    ),
    r"(?:texture|surface) is not a template|no template named 'texture'": (
        "CUDA 12 has removed texture and surface references. Use cudaTextureObject_t."
    ),
}
# What `repair_rules.py` could not edit, as within a macro.
_ONLY_FOR_NVCC: dict[str, _Cause] = {
    r"initialization is not supported for __shared__": (
        "nvcc skips the constructor of a `__shared__` variable, and clang refuses it. "
        "Give the type an empty constructor and no default values, or declare the variable outside a macro."
    ),
    r"shift count >= width of type": (
        "nvcc clamps a constant count that is too large for a shift, and clang leaves the result undefined. "
        "Write that case out, as in `bits < 32 ? (1u << bits) - 1 : ~0u`."
    ),
    r"function '([^']+)' cannot overload __\w+__": (
        r"nvcc joins the `__host__` and `__device__` of all the declarations of `\1`, and clang does not. "
        "Write the same on each."
    ),
}
_HEADERS: dict[str, _Cause] = {
    r"THC?/TH\w+\.(h|cuh)": (
        "torch has removed that header. Include <ATen/cuda/CUDAContext.h>. THCudaCheck is now C10_CUDA_CHECK, "
        "and THCCeilDiv is at::ceil_div."
    ),
    r"ATen/CUDAGeneratorImpl\.h": "torch has moved that header to <ATen/cuda/CUDAGeneratorImpl.h>.",
    r"(ATen|c10|torch|caffe2)/.*": "This torch has no such header. The sources were written for another release.",
    r"cub/iterator/\w+\.cuh": "CCCL 3, in CUDA 13, has removed that header. Use the one in <thrust/iterator/>.",
    r"nvToolsExt\.h": "CUDA has moved that header to <nvtx3/nvToolsExt.h>.",
    r"(cu(blas|dnn|fft|rand|solver|sparse|file|pti|da_)|nccl|nv(rtc|tx|jpeg|ml)|hip[a-z]|roc[a-z]|rccl)[\w/]*\.(h|hpp)"
    r"|(thrust|cub|nv|crt|cuda)/.*": _TwoCures(
        "That header is part of the vendor's libraries.",
        "Install its development package, or add its folder to system-include-dirs.",
        "Install its development package, or add its folder to CPATH.",
    ),
}
_HALF_OPERATORS = re.compile(
    r"(no operator|invalid operands|(no suitable|more than one|no matching|no viable) (conver|constr)).*(half|bfloat)",
    re.DOTALL,
)
_FAILED_TARGET = re.compile(r"when compiling for (gfx[\w:+-]*\w)")


_TABLES: list[tuple[Obstacle, dict[str, _Cause]]] = [
    ("your set-up", _MACHINE),
    ("the package", _TARGETS),
    ("the package", _OLD_CODE),
    ("a limit of hipext", _ONLY_FOR_NVCC),
]
_FOR_AN_OWNER = "Only a change to the package cures that. Try its newest release."


def _worded(obstacle: Obstacle, cause: _Cause, *, can_edit: bool) -> Likely:
    """Where the set-up is not at fault, a single cure is an edit, and follows the first sentence."""
    if isinstance(cause, _TwoCures):
        return Likely(obstacle, f"{cause.cause} {cause.for_maintainer if can_edit else cause.for_owner}")
    if can_edit or obstacle == "your set-up":
        return Likely(obstacle, cause)
    return Likely(obstacle, f"{cause.partition('. ')[0].removesuffix('.')}. {_FOR_AN_OWNER}")


def _missing_header(name: str, host: Host) -> tuple[Obstacle, _Cause]:
    if host.backend == "rocm" and host.toolkit and (cure := header_cure(host.toolkit, name)):
        return "your set-up", cure
    if known := next((cause for pattern, cause in _HEADERS.items() if re.fullmatch(pattern, name)), None):
        return "the package" if isinstance(known, str) else "your set-up", known
    add = "Run `git submodule update --init`, or add" if (host.tree.root / ".gitmodules").exists() else "Add"
    cures = f"{add} its folder to include-dirs.", f"{add} its folder to CPATH."
    return "your set-up", _TwoCures("A header is missing.", *cures)


def likely_causes(error: str, output: str, host: Host, inputs: Inputs | None, *, can_edit: bool) -> Iterator[Likely]:
    """The most specific first. `error` is the first error of the whole `output`."""
    for obstacle, pattern, cause in ((obstacle, *row) for obstacle, table in _TABLES for row in table.items()):
        if found := re.search(pattern, error, re.DOTALL):
            failed, targets = _FAILED_TARGET.search(output), inputs.unit.targets if inputs else ()
            target = failed[1] if failed else str(targets[0]) if len(targets) == 1 else "one of the targets"
            toolkit = ".".join(host.toolkit_version.split(".")[:2]) if host.toolkit else ""
            text = found.expand(_worded(obstacle, cause, can_edit=can_edit).text)
            yield Likely(obstacle, text.replace("{target}", target).replace("{toolkit}", toolkit))
    if missing := _MISSING_HEADER.search(error):
        yield _worded(*_missing_header(missing[1] or missing[2], host), can_edit=can_edit)
    if can_edit and _HALF_OPERATORS.search(error) and not (inputs and inputs.unit.options.half_operators):
        cause = "torch's flags turn off the operators and conversions of half types. Set half-operators = true."
        yield Likely("the package", cause)
