"""Applying all the rewrites to a file."""

import re
from dataclasses import dataclass

from hipext._sources.text import Text
from hipext._translate import cub, hipify_harm, includes, locks, names, old_torch, profile, ptx, spellings
from hipext._translate.edits import CUDA_SUFFIXES, Context, Edit, Rewrite
from hipext._translate.newer_names import with_newer_names

# Where two edits start at one place, the earlier rewrite's is made.
REWRITES: tuple[Rewrite, ...] = (
    includes.rewrite_includes,
    hipify_harm.keep_comments_and_strings,
    hipify_harm.keep_ordinary_names,
    hipify_harm.keep_standard_calls,
    hipify_harm.keep_fp8_names,
    profile.rewrite_nvcc_macros,
    profile.rewrite_cuda_version,
    profile.answer_questions,
    profile.rename_torch_helpers,
    locks.guard_spin_locks,
    ptx.rewrite_ptx,
    names.correct_functions,
    names.respell_names,
    names.respell_half_switches,
    names.respell_header_guards,
    cub.rewrite_cub_warps,
    cub.rewrite_cub_namespace,
    cub.rewrite_decomposers,
    spellings.join_launch_brackets,
    spellings.name_launch_sizes,
    spellings.prefer_own_min_and_max,
    spellings.drop_late_static,
    spellings.spell_unroll_in_a_macro,
    spellings.hear_of_long_shifts,
    old_torch.rewrite_dispatch_on_type,
)
_SUPPLIED_FOR_THE_HOST = re.compile(r"\b(__\w*(half|bfloat16)\w*|make_bfloat162)\s*\(|\bnv_bfloat162?\b")
_RUNTIME_OVERLOAD = re.compile(
    r"\bcuda(Func(SetAttribute|GetAttributes|Set\w+Config)|LaunchKernel|HostGetDevicePointer|Malloc3DArray)\s*\("
    r"|\bcudaEventCreate\s*\([^();]{0,200},"
)
_NOT_ASCII = re.compile("[^\0-\x7f]+")
_PLACEHOLDER = re.compile("\ue000(\\d+)\ue001")


@dataclass(frozen=True)
class Rewritten:
    for_hipify: str
    """With a placeholder for each piece that is final, or is not ASCII: hipify refuses bytes that are no UTF-8."""
    pieces: list[str]

    def completed(self, hipified: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self.pieces[int(found[1])], with_newer_names(hipified))


def _edits(text: Text, context: Context) -> list[Edit]:
    return sorted((edit for one in REWRITES for edit in one(text, context)), key=lambda e: (e.start, e.end > e.start))


def rewrite(raw: str, context: Context) -> Rewritten:
    parts: list[str] = []
    pieces: list[str] = []

    def hidden(piece: str) -> str:
        pieces.append(piece)
        return f"\ue000{len(pieces) - 1}\ue001"

    def shown(piece: str) -> str:
        return _NOT_ASCII.sub(lambda found: hidden(found[0]), piece)

    position = 0
    for edit in _edits(Text(raw), context):
        if edit.start >= position:
            parts += [shown(raw[position : edit.start]), hidden(edit.text) if edit.is_final else shown(edit.text)]
            position = edit.end
    return Rewritten("".join([*parts, shown(raw[position:])]), pieces)


def needs_compat_header(text: Text, path: str) -> bool:
    """Whether a host file that reads this one needs rocm_compat.h."""
    patterns = (
        names.CORRECTED,
        names.MIXED_GEMM,
        _SUPPLIED_FOR_THE_HOST,
        _RUNTIME_OVERLOAD,
        *profile.QUESTIONS,
    )
    return any(one.search(text.code) for one in patterns) or (path.endswith(CUDA_SUFFIXES) and "std::m" in text.code)
