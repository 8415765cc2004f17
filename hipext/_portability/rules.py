"""What `hipext check` looks for."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from hipext._portability.source import ROCM_MACROS, Source

Finder = Callable[[Source], Iterable[re.Match[str]]]


@dataclass(frozen=True)
class Rule:
    name: str
    kind: Literal["compile", "numbers", "speed"]
    find: Finder
    reason: str
    """`{}` is the text that was found."""
    cure: str


def _in_code(pattern: str) -> Finder:
    return lambda source: re.finditer(pattern, source.code, re.MULTILINE)


def _includes(names: str, view: str = "text") -> Finder:
    pattern = rf'^[ \t]*#[ \t]*include[ \t]*[<"](?P<what>{names})[>"]'
    return lambda source: re.finditer(pattern, getattr(source, view), re.MULTILINE)


def _inline_ptx(source: Source) -> Iterator[re.Match[str]]:
    for found in re.finditer(r"\b(?P<what>asm|__asm__|__asm)\b[\s\w\\]{0,40}\(", source.code):
        template = re.compile(r"[^:;(]*(?:\([^:;(]*){0,20}").match(source.code, found.end())
        assert template
        text = source.text[found.end() : template.end()]
        # PTX spells its instructions `add.f32`, and AMD's assembly does not. `asm("llvm.x")` names a symbol.
        if re.search(r"[a-z]\w{0,80}\.[a-z]|%%?(lane|warp|sm)id|\b(trap|exit);", text) and '"llvm.' not in text:
            yield found


_SET_TO = r"[ \t]*(?:=[ \t]*|[ \t])"  # In a declaration, or in a `#define`.
_ALL_ONES = r"0[xX][fF]{8}[uU]?\b|~0[uU]?\b|(?:uint32_t|unsigned)\(-1\)|-1\b"


def _narrow_masks(source: Source) -> Iterator[re.Match[str]]:
    names = re.findall(rf"\b([A-Za-z_]\w*){_SET_TO}\(?(?:{_ALL_ONES})\)?[ \t]*(?:;|$)", source.code, re.MULTILINE)
    masks = "|".join([_ALL_ONES, *(rf"{name}\b" for name in set(names) - {"return"})])
    return re.finditer(rf"\b__(?:\w+_sync|syncwarp)\s*\(\s*(?P<what>{masks})\s*[,)]", source.code)


def _arch_guards(source: Source) -> Iterator[re.Match[str]]:
    guards = re.finditer(
        r"^[ \t]*#[ \t]*(?:el)?if(?:\\\n|[^\n])*?(?P<what>__CUDA_ARCH__)(?:\\\n|[^\n])*", source.code, re.MULTILINE
    )
    return (found for found in guards if not ROCM_MACROS.search(found[0]))


_THREAD = r"(?:threadIdx\.x|\btidx?|\bthread_?(?:id|idx)|\blane\w*)"
_GUARD = "Guard it with `#ifndef USE_ROCM` and give ROCm another path"
_WAVE = "Use hipext::wave_size from <hipext/wave.h>"

RULES = (
    Rule("inline-ptx", "compile", _inline_ptx, "this `{}` holds PTX, which only NVIDIA GPUs run", f"{_GUARD}."),
    Rule(
        "nvidia-intrinsic",
        "compile",
        _in_code(
            r"\b(__cvta_\w+|__is(Shared|Global|Local|Constant)|__nanosleep|__dp[24]a\w*|__pipeline_\w+|__brkpt"
            r"|__v(abs|add|avg|cmp|hadd|max|min|neg|sad|set|sub)[a-z]*[24]|__(ldcv|stcg|stwt)|__cluster_dims__"
            r"|__nv_(fp[468]|cvt)_\w+|__hfma2?_relu|__tanhf|CUtensorMap\w*|cudaGridDependencySynchronize"
            r"|nvcuda|cuda::(barrier|pipeline|memcpy_async|ptx))\b"
        ),
        "HIP has no `{}`",
        f"{_GUARD}.",
    ),
    Rule(
        "nvidia-header",
        "compile",
        _includes(
            r"mma\.h|cuda_(pipeline|awbarrier|fp[468])\w*\.h|cudaTypedefs\.h|cuda/[\w/.]+"
            r"|cooperative_groups/(reduce|scan|memcpy_async)\.h"
        ),
        "ROCm has no <{}>",
        f"{_GUARD}; rocWMMA and <hip/hip_fp8.h> are the nearest to mma.h and cuda_fp8.h.",
    ),
    Rule(
        "nvidia-library",
        "compile",
        _includes(r"(cutlass|cute)/[\w/.]+|(cudnn\w*|cusparseLt|cutensor|nvshmemx?|nvjpeg|nvcomp|cufile|npp\w*)\.h"),
        "<{}> belongs to a library for NVIDIA GPUs only",
        'Move the file to cuda.sources, or to an extension with backends = ["cuda"].',
    ),
    Rule(
        "shuffle-mask",
        "compile",
        _narrow_masks,
        "the mask `{}` has 32 bits, and HIP wants 64",
        "Use the shuffles of <hipext/wave.h>, or a 64-bit mask on ROCm. A wave may have 64 lanes.",
    ),
    Rule(
        "warp-size-constant",
        "compile",
        _in_code(
            r"(?:__shared__[^;\n]{0,200}\[[^\]\n]{0,80}|\bconstexpr\b[^;{\n]{0,200}=[^;\n]{0,80}"
            r"|^[ \t]*(?!return|else)\w+[ \t]+\w+\[[^\]\n]{0,80})\b(?P<what>warpSize)\b"
        ),
        "`{}` is no constant from ROCm 7 on",
        f"{_WAVE}, a constant in device code.",
    ),
    Rule(
        "wavefront-macro",
        "compile",
        _in_code(r"\b__AMDGCN_WAVEFRONT_SIZE(__)?\b"),
        "`{}` is gone in ROCm 7",
        f"{_WAVE}.",
    ),
    Rule(
        "lane-32",
        "numbers",
        _in_code(
            rf"{_THREAD}\)?\s*(?:&\s*(?:31|0[xX]1[fF])|[%/]\s*32|>>\s*5)[uU]?\b"
            r"|&\s*0[xX]1[fF][uU]?\b(?=[^\n]{0,80}(?i:lane|warp))"
            rf"|\b\w{{0,80}}(?i:lane_?mask)\w*{_SET_TO}(?:31|0[xX]1[fF])\b"
            rf"|\b\w{{0,80}}(?i:warp_?size)\w*{_SET_TO}\(?32\b"
        ),
        "`{}` assumes 32 lanes, and gfx9 GPUs have 64",
        f'{_WAVE}, or set rocm.needs = ["wave32"].',
    ),
    Rule(
        "ballot-32",
        "numbers",
        _in_code(
            r"(?:\b(?:unsigned(?: int)?|int|u?int32_t)[ \t]+\w+[ \t]*=[ \t]*|\b__(?:popc|ffs|clz|brev)[ \t]*\([ \t]*)"
            r"(?P<what>__ballot(?:_sync)?|__activemask)\b"
        ),
        "the result of `{}` is cut to 32 bits, and gfx9 GPUs have 64 lanes",
        "Keep it in 64 bits, and count with __popcll and __ffsll.",
    ),
    Rule(
        "cuda-arch-guard",
        "numbers",
        _arch_guards,
        "`{}` is undefined on ROCm, so this takes the branch for the host or the oldest GPU",
        "Name USE_ROCM in the condition, so that the choice is deliberate.",
    ),
    Rule(
        "heavy-header",
        "speed",
        _includes(r"torch/(extension|all|torch|python|script)\.h", "everything"),
        "<{}> costs a device file about a minute of compile time",
        "Keep it in a .cpp file, include only what the kernel needs, or set lean-headers = true.",
    ),
)
