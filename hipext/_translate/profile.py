"""The one NVIDIA GPU and toolkit that the `cuda` dialect hears of, and the places where a source can ask.

Only the package's own tokens change. `compat/profile.h` gives the answers, and gives the truth to the `hip` dialect,
whose extensions may share a file with the others.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hipext._sources.text import CONDITIONS, Directive, Text, arguments
from hipext._translate.edits import Context, Edit, kept


class Profile(NamedTuple):
    arch: int
    """As `__CUDA_ARCH__` has it."""
    version: int
    """As `CUDA_VERSION` has it."""

    @property
    def capability(self) -> tuple[int, int]:
        return self.arch // 100, self.arch // 10 % 10

    @property
    def toolkit(self) -> tuple[int, int]:
        return self.version // 1000, self.version // 10 % 100

    @property
    def macros(self) -> list[str]:
        return [
            f"HIPEXT_PROFILE={self.arch}",
            f"HIPEXT_CUDA_VERSION={self.version}",
            f"HIPEXT_CUDA_MAJOR={self.toolkit[0]}",
            f"HIPEXT_CUDA_MINOR={self.toolkit[1]}",
            f"HIPEXT_REPORTED_VERSION={self.version}",
        ]

    def __str__(self) -> str:
        return "compute capability {}.{} and CUDA {}.{}".format(*self.capability, *self.toolkit)


# 8.0 has bf16 and tensor cores, and none of the later instructions that packages reach through inline PTX. 12.4 is new
# enough for what packages demand, and older than the versions for which they add Blackwell's kernels.
PROFILE = Profile(800, 12040)
FALLBACKS = (Profile(700, 12040), Profile(800, 11000), Profile(700, 11000))
"""In order, for an extension that does not compile otherwise."""

NVCC_MACRO = re.compile(
    r"\b__(CUDA_ARCH|CUDA_ARCH_LIST|NVCC|CUDACC_VER_(?:MAJOR|MINOR|BUILD)|CUDACC_RELAXED_CONSTEXPR"
    r"|CUDACC_EXTENDED_LAMBDA)__\b"
)
VERSION_MACRO = re.compile(r"\bCUDA(RT)?_VERSION\b")
_TESTS_HIP = re.compile(r"(?<![!\w(])[\s(]*(defined\s*\(?\s*)?__HIP(CC|_PLATFORM_AMD|_DEVICE_COMPILE)?__\b")
_TAKES_EITHER = re.compile(r"__(CUDA|NV)\w+[\s)\\]*\|\|.*__HIP|__HIP\w+[\s)\\]*\|\|.*__(CUDA|NV)", re.DOTALL)

RUNTIME_QUERY = re.compile(
    r"\b(?:cuda|cu|hip)(GetDeviceProperties|DeviceGetAttribute|DeviceComputeCapability|FuncGetAttributes"
    r"|(?:Runtime|Driver)GetVersion)(?:_v2)?\b"
)
_TORCH_QUERY = re.compile(
    r"(?<![\w.>:])(?P<scope>(?:::)?(?:\w+::)*cuda::)?(?P<name>get(?:Current)?DeviceProperties|warp_size)\s*\("
)
_RESULT_TYPE = re.compile(r"(DeviceProp\w*\s*\*|\bint\b)\s*$")
_TORCH_WARP_SIZE = re.compile(r"(?P<asked>\b(?:ifn?def|define|undef|defined)\b[\s(]*)?\bC10_WARP_SIZE\w*")
# `compat/torch_warps.h` has a version of each for 32 lanes.
TORCH_HELPER = re.compile(
    r"\b(?:WARP_(?:SHFL(?:_XOR|_UP|_DOWN)?|BALLOT|SYNC)|ACTIVE_MASK|getLane(?:Id|Mask(?:Lt|Le|Gt|Ge))"
    r"|(?:Warp|Block)Reduce(?:Sum|Max)|kCUDABlockReduceMaxThreads)\b"
)
_OTHER_TORCH_HELPER = re.compile(r"\b(?:(?P<scope>\w+)\s*::\s*)?(?P<name>(?:Warp|Block)Reduce|Block[12]D)\b")
_CALL = re.compile(r"\s*(?:<[^;()]*>\s*)?\(")
# By these, a name of torch's is reached without its namespace.
OPENINGS = {
    "warp_size": re.compile(r"\busing\s+(?:namespace\s+(?:::)?at::cuda|(?:::)?at::cuda::warp_size)\s*;"),
    "cuda_utils": re.compile(r"\b(?:using|namespace\s+\w+\s*=)[\w\s:]*\bcuda_utils(?:::\w+)?\s*;"),
}
_REAL_WAVE_ONLY = re.compile(
    r"\b(?:native::(?:dispatch_softmax_\w+|num_threads|block_work_size)"
    r"|cuda::(?:in|ex)clusiveBinaryPrefixScan)\b(?=\s*[<(])"
)
QUESTIONS = (RUNTIME_QUERY, _TORCH_QUERY, _TORCH_WARP_SIZE, TORCH_HELPER)


def _conditionals(text: Text) -> Iterator[tuple[list[Directive], list[str]]]:
    """The conditions of each `#if`, and the macros that its branches define."""
    stack: list[tuple[list[Directive], list[str]]] = []
    for directive in text.directives:
        if directive.kind.startswith("if"):
            stack.append(([], []))
        if stack and directive.kind in CONDITIONS:
            stack[-1][0].append(directive)
        elif stack and directive.kind == "define":
            stack[-1][1].extend(directive.rest.split()[:1])
        elif stack and directive.kind == "endif":
            yield stack.pop()


def compiler_tests(text: Text) -> set[Directive]:
    """The conditions by which a file tells nvcc from HIP's compiler, as glm and Eigen do. They hear the truth.

    Its other conditions do not, since what is not for nvcc is there for the CPU. Nor does one that takes either
    compiler.
    """
    if "__HIP" not in text.code:
        return set()
    conditionals = list(_conditionals(text))
    defined = {name for _, names in conditionals for name in names}
    has_twins = any("CUDA" in name and name.replace("CUDA", "HIP") in defined for name in defined)
    found: set[Directive] = set()
    for conditions, names in conditionals:
        has_hip_branch = any(not one.kind.endswith("ndef") and _TESTS_HIP.search(one.rest) for one in conditions)
        if has_hip_branch or (has_twins and any(re.search("CUDA|NVCC", name) for name in names)):
            found.update(one for one in conditions if not _TAKES_EITHER.search(one.rest))
    return found


def rewrite_nvcc_macros(text: Text, context: Context) -> Iterator[Edit]:
    """hipify makes `__CUDACC__` HIP's own macro, which will do where the file does not tell the two apart."""
    if "__CUDA" not in text.code and "__NVCC__" not in text.code:
        return
    truthful: set[int] = set()
    for test in compiler_tests(text):
        truthful.update(found.start() for found in NVCC_MACRO.finditer(text.code, test.start, test.end))
        if "__HIP" not in test.rest:
            yield from map(kept, re.compile(r"\b__CUDACC__\b").finditer(text.code, test.start, test.end))
    for found in NVCC_MACRO.finditer(text.code):
        if found.start() not in truthful and found[0] not in context.own_names:
            yield Edit(*found.span(), f"__hipext_{found[1]}__")


def rewrite_cuda_version(text: Text, context: Context) -> Iterator[Edit]:
    """In the `hip` dialect, a condition finds it undefined, and other code gets HIP's version, as from hipify."""
    conditions = [(one.start, one.end) for one in text.conditions() if "_VERSION" in one.rest]
    for found in VERSION_MACRO.finditer(text.code):
        if found[0] in context.own_names:
            yield kept(found)
        elif any(start < found.start() < end for start, end in conditions):
            yield Edit(*found.span(), "HIPEXT_CUDA_VERSION")
        else:
            yield Edit(*found.span(), "HIPEXT_REPORTED_VERSION")


def _wrapped(start: int, end: int, macro: str) -> Iterator[Edit]:
    yield Edit(start, start, f"{macro}(")
    yield Edit(end, end, ")")


def answer_questions(text: Text, context: Context) -> Iterator[Edit]:
    if not context.has_profile:
        return
    code = text.code
    for found in RUNTIME_QUERY.finditer(code):
        yield Edit(*found.span(), f"__hipext_cuda{found[1]}")
    for found in _TORCH_QUERY.finditer(code) if re.search("DeviceProperties|warp_size", code) else ():
        is_size = found["name"] == "warp_size"
        is_opened = not is_size or "warp_size" in context.opened
        is_torchs = found["scope"] or (is_opened and found["name"] not in context.own_names)
        is_declared = _RESULT_TYPE.search(code, max(0, found.start() - 40), found.start())
        if is_torchs and not is_declared and (given := arguments(code, found.end() - 1)):
            yield from _wrapped(found.start(), given[-1][1] + 1, "HIPEXT_LANES" if is_size else "HIPEXT_PROPERTIES")
    for found in _TORCH_WARP_SIZE.finditer(code) if "C10_WARP_SIZE" in code else ():
        if not found["asked"]:
            yield from _wrapped(*found.span(), "HIPEXT_LANES")


def _is_not_cubs(code: str, found: re.Match[str]) -> bool:
    """CUB has classes of these names, which are made from one argument."""
    call = _CALL.match(code, found.end())
    return found["name"].endswith("D") or bool(call and len(arguments(code, call.end() - 1)) > 1)


def rename_torch_helpers(text: Text, context: Context) -> Iterator[Edit]:
    """A package's own function of such a name is renamed too, and outranks hipext's."""
    if not context.has_profile:
        return
    for found in TORCH_HELPER.finditer(text.code):
        if found[0] not in context.own_names:
            yield Edit(*found.span(), f"__hipext_torch_{found[0]}")
    for found in _OTHER_TORCH_HELPER.finditer(text.code) if "cuda_utils" not in context.own_names else ():
        if found["scope"] == "cuda_utils" or ("cuda_utils" in context.opened and _is_not_cubs(text.code, found)):
            yield Edit(*found.span("name"), f"__hipext_torch_{found['name']}")
    for found in _REAL_WAVE_ONLY.finditer(text.code):
        yield Edit(found.end(), found.end(), " HIPEXT_NEEDS_THE_REAL_WAVE")
