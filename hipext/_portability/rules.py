"""What `hipext check` looks for. What a build rewrites is no finding."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from hipext._plan.model import Dialect
from hipext._portability.conditions import ROCM_MACROS
from hipext._portability.idle_code import idle_code
from hipext._portability.places import Place, search
from hipext._portability.program import Program
from hipext._portability.source import Source
from hipext._portability.warps import Evidence, Warps
from hipext._sources.text import Text
from hipext._translate import ptx
from hipext._translate.edits import Context
from hipext._translate.includes import replacement


@dataclass(frozen=True)
class LintInput:
    """The sources of one extension."""

    program: Program
    dialect: Dialect
    evidence: Evidence
    warps: Warps


Finder = Callable[[LintInput], Iterable[Place]]


@dataclass(frozen=True)
class Rule:
    name: str
    kind: Literal["compile", "numbers", "speed"]
    find: Finder
    reason: str
    """`{}` is the text that was found."""
    cure: str
    is_for_ports: bool = False
    """The `cuda` dialect makes such code mean what it means on CUDA."""


def _each_source(find: Callable[[LintInput, Source], Iterable[Place]]) -> Finder:
    return lambda linted: (place for source in linted.program.sources for place in find(linted, source))


def _names(pattern: str, view: str = "code") -> Finder:
    """Unless the project defines the name itself."""
    compiled = re.compile(pattern)

    def find(linted: LintInput, source: Source) -> Iterator[Place]:
        for place in search(source, compiled, getattr(source, view)):
            if place.what.partition("::")[2 if "::" in place.what else 0] not in linted.program.defined:
                yield place

    return _each_source(find)


def _includes(names: str, *, even_if_found: bool = False) -> Finder:
    pattern = re.compile(rf'#[ \t]*include[ \t]*[<"](?P<what>{names})[>"]')

    def find(linted: LintInput, source: Source) -> Iterator[Place]:
        for place in search(source, pattern, source.text):
            is_rewritten = source.is_translated and replacement(place.what, Context(""))
            is_found = place.what in source.found_includes
            if source.code[place.start] == "#" and not is_rewritten and (even_if_found or not is_found):
                yield place

    return _each_source(find)


# The compiler decides which forms are translated. These are the ones that packages use, and that it is sure to refuse.
_REFUSED_PTX = re.compile(
    r"""(wgmma|tcgen05|wmma|mbarrier|stmatrix|multimem|tensormap|mapa|getctarank|elect|setmaxnreg|griddepcontrol
      | clusterlaunchcontrol|tex|tld4|txq|suld|sust|sured|suq|bra|brx|call|ret|exit|applypriority|discard)\b
      | \w+:(?!:) | \S*[.:](bulk|cluster|proxy|mbarrier|tensormap|u?e\dm\d\w*|f32x2|[su]16x2|b128|v8|xorsign|oob)\b
      | mma\S*\.(sp|[su]4|b1|f64|m8n8k4)\b | (add|sub|mul|fma|mad|div|rcp|sqrt)\.r[zmp]\.f64
      | (add|sub|mul|set|setp|atom|red|ex2|tanh)\.\S*bf16 | set\.\S*f16 | setp\.\S*f16x2
      | (atom|red)\.\S*(v[24]|async)\b | redux\S*\.f32 | fence\.(acquire|release) | ldmatrix\S*\.b8
      | (shfl|vote)\.(?!\S*sync) | bar(rier)?(\.cta)?\.(arrive|red|sync\S*\s+([1-9]|\S+\s*,))
      | .*%(n?smid|n?warpid|clock\w*|globaltimer\w*|n?cluster\w+|\w+_smem_size)\b""",
    re.VERBOSE,
)
_PTX_FOR_32_LANES = re.compile(r"(shfl|vote|match|redux|activemask|mma|ldmatrix|movmatrix)\.|.*%lane(id|mask)")
_PTX_INSTRUCTION = re.compile(r"[\s{}]*(?:@!?%*\w+\s+)?([^;]+)")


def _refused_instruction(linted: LintInput, source: Source, statement: ptx.Statement) -> str | None:
    for instruction in map(str.strip, _PTX_INSTRUCTION.findall(statement.instructions)):
        is_refused = (
            not (source.is_translated and statement.is_translatable)
            or _REFUSED_PTX.match(instruction)
            or (linted.warps.has_64_lanes and _PTX_FOR_32_LANES.match(instruction))
        )
        if is_refused and (opcode := re.match(r"\w[\w.:]*", instruction)):
            register = re.search(r"%[a-z]\w*", instruction) if opcode[0].startswith("mov.") else None
            return f"{opcode[0]} {register[0]}" if register else opcode[0]
    return None


def _inline_ptx(linted: LintInput, source: Source) -> Iterator[Place]:
    """Without the branches that ROCm's compiler does not read, which may be within a statement."""
    for statement in ptx.statements(Text(source.text)) if "asm" in source.code else ():
        if statement.is_ptx and (opcode := _refused_instruction(linted, source, statement)):
            start = statement.keyword[0]
            # clang passes over a function that nothing calls, and over a template that is not instantiated.
            function = source.outline.function_at(start)
            is_compiled = function and function.is_kernel and not function.is_template and not statement.has_macro
            yield Place(source, start, start, opcode, bool(is_compiled) and source.is_surely_read(start))


_ASM_IN_A_STRING = re.compile(r"\b(?:asm|__asm__)(?:\s+(?:volatile|__volatile__))?\s*\(")
# Past quotes, escapes, braces, declarations and a guard.
_FIRST_OPCODE = re.compile(r'(?:[\s"{]|\\+[nt"\n]|\.reg[^;]*;|@!?\w+\s)*([a-z][a-z0-9]*\.[\w.:]+)')


def _ptx_for_nvrtc(linted: LintInput) -> Iterator[Place]:
    """hipRTC gets such a string as it is, and fails only when the package runs."""
    for source in linted.program.sources if linted.program.mentions(r"\bnvrtcCompileProgram\b") else ():
        for start, end in source.whole.strings if "asm" in source.text else ():
            for found in _ASM_IN_A_STRING.finditer(source.text, start, end):
                if opcode := _FIRST_OPCODE.match(source.text, found.end()):
                    yield Place(source, start, found.start(), opcode[1], source.is_surely_read(start))


_NVIDIA_NAMES = _names(
    r"\b(__cvta_\w+|__is(Shared|Global|Local|Constant|GridConstant)|__pipeline_arrive_on|__mbarrier_\w+|__brkpt"
    r"|__barrier_sync\w*|__cluster\w+|__threadfence_cluster|__nv_fp[46]_\w+|__fmaf_ieee_r[nzdu]"
    r"|__(d(add|sub|mul|div|rcp|sqrt)|fma)_r[zdu]|CUtensorMap\w*|cudaGridDependencySynchronize"
    r"|cudaTriggerProgrammaticLaunchCompletion|nvcuda|cuda::(barrier|pipeline|memcpy_async|ptx))\b"
)


def _nvidia_intrinsics(linted: LintInput) -> Iterator[Place]:
    for place in _NVIDIA_NAMES(linted):
        if not (place.source.is_translated and ptx.SUPPLIED.fullmatch(place.what)):
            yield place


def _conditions_on(pattern: str) -> Finder:
    compiled = re.compile(pattern)

    def find(linted: LintInput, source: Source) -> Iterator[Place]:
        for branch in source.conditions():
            directive = branch.directive
            found = compiled.search(source.whole.code, directive.start, directive.end)
            is_deliberate = ROCM_MACROS.search(directive.rest)
            if found and not is_deliberate and found[0] not in linted.program.macros:
                yield Place(source, directive.start, found.start(), found[0])

    return _each_source(find)


def _errors_for_rocm(linted: LintInput, source: Source) -> Iterator[Place]:
    for directive in source.whole.directives:
        if directive.kind == "error" and source.is_surely_read(directive.start):
            yield Place(
                source, directive.start, directive.start, source.text[directive.start : directive.end].strip()[:80]
            )


def _on_64_lanes(places: Callable[[Evidence], list[Place]]) -> Finder:
    def find(linted: LintInput) -> Iterator[Place]:
        for place in places(linted.evidence):
            is_cured = linted.warps.model == "cuda" and place.source.is_translated
            if linted.warps.has_64_lanes or (linted.warps.model == "cuda" and not is_cured):
                yield place._replace(is_sure=linted.evidence.uses_warps)

    return find


def _mixed_warps(linted: LintInput) -> list[Place]:
    return linted.evidence.of_the_real_wave[:1] if linted.warps.is_undecided and linted.warps.has_64_lanes else []


_CONSTANT_CONTEXT = (
    r"(?:__shared__[^;\n]{0,200}\[[^\]\n]{0,80}|\bconstexpr\b[^;{\n]{0,200}=[^;\n]{0,80}"
    r"|^[ \t]*(?!return|else)\w+[ \t]+\w+\[[^\]\n]{0,80})(?<![.>])"
)
_OBJECT_MACRO = re.compile(r"#[ \t]*define[ \t]+(\w+)[ \t]+(.*)")


def _warp_size_as_constant(linted: LintInput) -> Iterator[Place]:
    program = linted.program
    if "warpSize" in program.macros or not program.mentions(r"\bwarpSize\b"):
        return
    macros = [found for source in program.sources for found in _OBJECT_MACRO.findall(source.code)]
    names = {"warpSize"}
    while derived := {name for name, body in macros if names & set(re.findall(r"(?<![.>])\b\w+", body))} - names:
        names |= derived
    pattern = re.compile(rf"{_CONSTANT_CONTEXT}\b(?P<what>{'|'.join(sorted(names))})\b", re.MULTILINE)
    for source in program.sources:
        if not (linted.warps.size and source.is_translated):
            yield from search(source, pattern)


_HEAVY_HEADER = re.compile(r'#[ \t]*include[ \t]*[<"](?P<what>torch/(extension|all|torch|python|script)\.h)[>"]')
_GUARD = "Guard it with `#ifndef USE_ROCM` and give ROCm another path"
_WAVE = "Use hipext::wave_size from <hipext/wave.h>"
_CUDA_WARPS = 'Set rocm.warps = "cuda"'
_NAME_ROCM = "Name USE_ROCM in the condition, so that the choice is deliberate."

RULES = (
    Rule(
        "inline-ptx",
        "compile",
        _each_source(_inline_ptx),
        "hipext cannot translate the PTX instruction `{}` as it is used here",
        f"{_GUARD}.",
    ),
    Rule(
        "nvrtc-ptx",
        "compile",
        _ptx_for_nvrtc,
        "hipext cannot translate the PTX instruction `{}` in source code for NVRTC",
        "Give ROCm a string without it, under `defined(USE_ROCM)`.",
    ),
    Rule(
        "nvidia-intrinsic",
        "compile",
        _nvidia_intrinsics,
        "HIP has no `{}`",
        f"{_GUARD}.",
    ),
    Rule(
        "nvidia-header",
        "compile",
        _includes(
            r"mma\.h|cuda_(pipeline|awbarrier|fp[468])\w*\.h|cudaTypedefs\.h|(cuda|nv)/[\w/]+|cooperative_groups/\w+\.h"
        ),
        "ROCm has no <{}>",
        f"{_GUARD}.",
    ),
    Rule(
        "nvidia-library",
        "compile",
        _includes(
            r"(cutlass|cute)/[\w/.]+|(cudnn\w*|cutensor|nvshmemx?|nvjpeg|nvcomp|npp\w*|optix\w*)\.h", even_if_found=True
        ),
        "<{}> belongs to a library for NVIDIA GPUs only",
        'Move the file to cuda.sources, or to an extension with backends = ["cuda"].',
    ),
    Rule(
        "nvidia-macro",
        "compile",
        _names(r"\b(__CUDA_ARCH__|__CUDACC_VER_\w+)\b", "statements"),
        "`{}` is undefined on ROCm, which only an `#if` can bear",
        f"{_GUARD}.",
        is_for_ports=True,
    ),
    Rule(
        "error-directive",
        "compile",
        _each_source(_errors_for_rocm),
        "ROCm's compiler reaches `{}`",
        _NAME_ROCM,
    ),
    Rule(
        "removed-torch-header",
        "compile",
        _includes(r"TH/TH\w*\.h|THC/THC(General|Tensor\w*|Numerics|Apply|Blas)?\.(h|cuh)"),
        "torch has removed <{}>",
        "Include <ATen/cuda/CUDAContext.h>. THCudaCheck is now C10_CUDA_CHECK, and THCCeilDiv is at::ceil_div.",
    ),
    Rule(
        "mixed-warps",
        "numbers",
        _mixed_warps,
        "`{}` follows the real wave, and other lines assume 32 lanes",
        'Make them agree, and set rocm.warps to "cuda" or "native".',
        is_for_ports=True,
    ),
    Rule(
        "shuffle-mask",
        "compile",
        _on_64_lanes(lambda evidence: evidence.rejected_masks),
        "the mask `{}` has 32 bits, and a warp has 64 lanes on gfx9 GPUs",
        f"{_CUDA_WARPS}, or use the shuffles of <hipext/wave.h>.",
        is_for_ports=True,
    ),
    Rule(
        "warp-size-constant",
        "compile",
        _warp_size_as_constant,
        "`{}` is no constant in a build for both 32 and 64 lanes",
        f"{_CUDA_WARPS}. Or use hipext::wave_size from <hipext/wave.h>, a constant in device code.",
        is_for_ports=True,
    ),
    Rule(
        "wavefront-macro",
        "compile",
        _names(r"\b__AMDGCN_WAVEFRONT_SIZE(__)?\b"),
        "`{}` is gone in ROCm 7",
        f"{_WAVE}.",
    ),
    Rule(
        "lane-32",
        "numbers",
        _on_64_lanes(lambda evidence: evidence.lane_numbers),
        "`{}` assumes 32 lanes, and gfx9 GPUs have 64",
        f'{_CUDA_WARPS} or rocm.needs = ["wave32"], or use hipext::wave_size from <hipext/wave.h>.',
        is_for_ports=True,
    ),
    Rule(
        "ballot-32",
        "numbers",
        _on_64_lanes(lambda evidence: evidence.cut_ballots),
        "the result of `{}` is cut to 32 bits, and gfx9 GPUs have 64 lanes",
        f"{_CUDA_WARPS}, or keep it in 64 bits and count with __popcll and __ffsll.",
        is_for_ports=True,
    ),
    Rule(
        "idle-on-rocm",
        "numbers",
        _each_source(lambda linted, source: idle_code(source, is_port=linted.dialect.name == "hip")),
        "ROCm does not meet this condition, so `{}` builds and leaves its work undone",
        "Give ROCm a branch that does the work, under `defined(USE_ROCM)`.",
        is_for_ports=True,
    ),
    Rule(
        "cuda-arch-guard",
        "numbers",
        _conditions_on(r"\b__CUDA_ARCH__\b"),
        "`{}` is undefined on ROCm, so this takes the branch for the host or the oldest GPU",
        _NAME_ROCM,
        is_for_ports=True,
    ),
    Rule(
        "cuda-version",
        "numbers",
        _conditions_on(r"\b(CUDA(RT)?_VERSION|__CUDACC_VER_\w+)\b"),
        "`{}` is undefined on ROCm, so this takes the branch for the oldest toolkit",
        _NAME_ROCM,
        is_for_ports=True,
    ),
    Rule(
        "removed-platform-macro",
        "numbers",
        _conditions_on(r"\b(__HIP_PLATFORM_HCC__|__HCC__)\b"),
        "`{}` is undefined from ROCm 6 on, so this takes the branch for NVIDIA GPUs",
        "Write __HIP_PLATFORM_AMD__.",
        is_for_ports=True,
    ),
)
SPEED_RULE = Rule(
    "heavy-header",
    "speed",
    _each_source(
        lambda linted, source: (
            search(source, _HEAVY_HEADER, source.whole.without_comments) if source.is_for_device else ()
        )
    ),
    "<{}> costs a device file 20 to 60 s of compile time",
    "Keep it in a .cpp file, or include only what the kernel needs.",
)
IDLE_RULE = next(rule for rule in RULES if rule.name == "idle-on-rocm")
