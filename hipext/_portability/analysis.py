"""What a ROCm build learns from an extension's sources before it compiles them, and whether it goes on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hipext._archs.target import join
from hipext._plan.build_request import Policy
from hipext._plan.model import Dialect, ExtensionPlan
from hipext._portability.findings import (
    Compile,
    Finding,
    Sources,
    findings_of,
    has_compat,
    lint_input,
    roots_of,
    shown_name,
    wave_sizes,
)
from hipext._portability.idle_code import idle_code
from hipext._portability.places import Place
from hipext._portability.program import Program
from hipext._portability.rules import IDLE_RULE, RULES, LintInput
from hipext._translate import cub
from hipext._translate.names import MIXED_GEMM
from hipext._translate.profile import FALLBACKS, OPENINGS, PROFILE, RUNTIME_QUERY, Profile
from hipext._translate.ptx import needs_ptx_header
from hipext._translate.rewrite import needs_compat_header

OVERRIDE = "allow-unportable"
"""The setting that turns `Analysis.blockers` into notices."""
_SHOWN = 6


@dataclass(frozen=True)
class Analysis:
    """Plain data, so that a build folder can keep it."""

    dialect: str
    reason: str
    warps: str
    is_decided: bool
    """Whether the sources or a choice gave that model."""
    macros: list[str]
    own_names: list[str]
    opened: list[str]
    declared_templates: list[str]
    uses_cub: bool
    host_needs_compat: bool
    host_lacks_bf16: bool
    """cuBLAS's header brings <cuda_bf16.h>, also through torch's, and hipBLAS's does not."""
    conflict: str
    """Why no warp model can be chosen for a target of 64 lanes, where that stops the build."""
    blockers: list[str]
    notices: list[str]
    suspects: list[str]
    """The paths of the files that may hold what ROCm cannot compile."""
    level_files: list[str]
    """Of those that ask for NVIDIA's GPU or toolkit."""
    ptx_files: list[str]
    asking_files: list[str]
    """Of those that a host file reads, and that ask the runtime about the GPU."""
    blank_kernels: list[str]
    """The names of those that are written with nothing in them."""


def worded(findings: Sequence[Finding], *, can_edit: bool) -> list[str]:
    """A rule's cure is an edit of the source."""
    return [str(one) if can_edit else f"{one.file}:{one.line}: {one.reason}." for one in findings]


def listed(findings: Sequence[object], *, can_edit: bool = True) -> str:
    where = ", which `hipext check` lists" if can_edit else ""
    more = f"\n  and {len(findings) - _SHOWN} more{where}" if len(findings) > _SHOWN else ""
    return "".join(f"\n  {finding}" for finding in findings[:_SHOWN]) + more


def _blocks(finding: Finding, program: Program, *, is_strict: bool) -> bool:
    place = finding.place
    assert place
    function = place.source.outline.function_at(place.offset)
    is_reached = not function or program.may_call(function)
    if finding.rule.kind == "numbers":
        return place.is_sure and (is_reached if finding.rule.name == "idle-on-rocm" else is_strict)
    if finding.rule.name == "inline-ptx":
        return place.is_sure  # Only the compiler can tell whether a kernel reaches the others.
    if finding.rule.name == "nvrtc-ptx":
        return place.is_sure and is_reached
    if finding.rule.name == "nvidia-library" and place.source.is_surely_read(place.start):
        is_missing = place.what.startswith(("cutlass/", "cute/")) and place.what not in place.source.found_includes
        return (is_strict and is_reached) or place.is_sure or is_missing
    return False


def _both_lines(linted: LintInput, base: Path) -> str:
    def line(place: Place) -> str:
        return f"\n  {shown_name(place.source.path, base)}:{place.line}: `{place.what}`"

    evidence = linted.evidence
    return f"{line(evidence.of_32_lanes[0])} assumes 32 lanes{line(evidence.of_the_real_wave[0])} follows the real wave"


def _conflict(linted: LintInput, extension: ExtensionPlan, base: Path, *, can_edit: bool) -> str:
    wide = [target for target in extension.targets if 64 in wave_sizes([target])] or extension.targets
    if not can_edit:
        return f"a wave has 64 lanes on {join(wide)}, and its sources disagree about that:{_both_lines(linted, base)}"
    return (
        f"a wave has 64 lanes on {join(wide)}, and its sources disagree about that:{_both_lines(linted, base)}\n"
        'Set rocm.warps to "cuda" (warps of 32 lanes) or "native" (warps of 64), once the other line allows it. '
        "Without editing the project, use the warps setting, as in HIPEXT_WARPS=cuda. "
        "Or build only for GPUs of 32 lanes."
    )


def _macros(linted: LintInput) -> Iterator[str]:
    program, warps = linted.program, linted.warps
    if warps.model == "cuda":
        yield "HIPEXT_CUDA_WARPS"
    if warps.size:
        yield f"HIPEXT_WARP_SIZE={warps.size}"
    if linted.dialect.name == "hip" and linted.evidence.uses_hip_groups:
        yield "HIPEXT_HIP_GROUPS"
    # cuBLAS takes `__half`. A project that names hipBLAS's own type for it converts by itself.
    if program.mentions(r"\bcublasH(gemm|axpy|dot)") and not program.mentions(r"\bhipblasHalf\b"):
        yield "HIPBLAS_USE_HIP_HALF"
    # These put hipBLAS's header first of all, and a project that knows hipBLAS may set macros before it.
    if program.mentions(MIXED_GEMM) and not program.mentions(r"(?i)hipblas|ROCM_MATHLIBS"):
        yield "HIPEXT_OLD_GEMM_OVERLOADS"


def _host_lacks_bf16(program: Program) -> bool:
    sources = program.read_by_host_files()
    is_named = any(re.search(r"\b__nv_bfloat162?\b", source.code) for source in sources)
    return is_named and not any(re.search(r"(cuda|hip)_bf16\.h", source.text) for source in sources)


def _blank_kernels(program: Program) -> set[str]:
    kernels = [(source, one) for source in program.sources for one in source.outline.functions if one.is_kernel]
    written = {one.name for source, one in kernels if source.whole.code[slice(*one.body)].strip()}
    return {one.name for _, one in kernels} - written


def _compile_findings(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.rule.kind == "compile"]


def _idle_code(linted: LintInput, base: Path) -> list[Finding]:
    found = findings_of(linted, [replace(IDLE_RULE, is_for_ports=False)], base)
    return [finding for finding in found if _blocks(finding, linted.program, is_strict=True)]


def idle_vendored_code(sources: Sources, linted: LintInput) -> Iterator[Finding]:
    """Such a header is not translated, so it does not hear the profile. One that knows HIP has its own way."""
    vendored = [source for source in linted.program.sources if source.is_vendored]
    asks = any(source.path in linted.program.level_files for source in vendored)
    if not asks or any("__HIP" in source.whole.code for source in vendored):
        return
    program = lint_input(replace(sources, dialect=Dialect("hip", ""))).program
    rule = replace(
        IDLE_RULE, cure="Move its folder from system-include-dirs to include-dirs, so that it is translated."
    )
    for place in (
        place for source in program.sources if source.is_vendored for place in idle_code(source, is_port=True)
    ):
        finding = Finding(
            shown_name(place.source.path, sources.base), place.line, rule, rule.reason.format(place.what), place
        )
        if _blocks(finding, program, is_strict=True) and not place.is_silenced(rule.name):
            yield finding


def has_a_fallback(sources: Sources, linted: LintInput) -> bool:
    """As far as the text shows."""
    if linted.dialect.name != "cuda" or not linted.program.level_files:
        return False
    for profile in FALLBACKS:
        older = lint_input(replace(sources, dialect=linted.dialect), profile)
        if not _compile_findings(list(findings_of(older, RULES, sources.base))) and not _idle_code(older, sources.base):
            return True
    return False


def sources_of(extension: ExtensionPlan, compiles: Sequence[Compile], base: Path) -> Sources:
    return Sources(
        roots=roots_of(compiles),
        base=base,
        macros=extension.macros,
        dialect=extension.dialect,
        warps=extension.warps,
        wave_sizes=wave_sizes(extension.targets, [one.options for one in compiles if one.language == "device"]),
    )


def _warp_notices(
    linted: LintInput, sources: Sources, for_32_lanes: Sequence[Finding], *, can_edit: bool
) -> Iterator[str]:
    if for_32_lanes:
        lines = listed(worded(for_32_lanes, can_edit=can_edit), can_edit=can_edit)
        yield f"its warps have 64 lanes on gfx9 GPUs, and these lines are written for 32:{lines}"
    if linted.dialect.name == "hip" and linted.warps.model == "cuda" and 64 in sources.wave_sizes:
        for place in linted.evidence.of_the_real_wave[:1]:
            where = f"{shown_name(place.source.path, sources.base)}:{place.line}"
            yield f"its warps have 32 lanes, and `{place.what}` at {where} still follows the real wave of 64."


def analyse(
    extension: ExtensionPlan, compiles: Sequence[Compile], base: Path, policy: Policy, profile: Profile = PROFILE
) -> Analysis:
    """Only the `cuda` dialect hears of the profile."""
    sources = sources_of(extension, compiles, base)
    linted = lint_input(sources, profile)
    program, warps, is_cuda = linted.program, linted.warps, linted.dialect.name == "cuda"
    findings = list(findings_of(linted, RULES, base))
    conflict = ""
    if warps.is_undecided and warps.has_64_lanes:
        findings = [one for one in findings if one.rule.name not in ("mixed-warps", "lane-32", "ballot-32")]
        conflict = _conflict(linted, extension, base, can_edit=policy.can_edit)
    blockers = [one for one in findings if _blocks(one, program, is_strict=policy.is_strict)]
    if is_cuda and profile != PROFILE:
        blockers += _idle_code(linted, base)
    elif blockers and has_a_fallback(sources, linted):
        blockers = []  # The compiler will fail, and then that is tried.
    if is_cuda:
        blockers += idle_vendored_code(sources, linted)
    if blockers:  # The user should learn the whole extent of the port at once.
        blockers += [one for one in _compile_findings(findings) if one not in blockers]
    for_32_lanes = [
        one
        for one in findings
        if one.rule.name in ("lane-32", "ballot-32") and one.place and one.place.is_sure and one not in blockers
    ]
    return Analysis(
        dialect=linted.dialect.name,
        reason=linted.dialect.reason,
        warps=warps.model,
        is_decided=not warps.is_undecided,
        macros=[
            *_macros(linted),
            *(profile.macros if is_cuda else ["HIPEXT_REPORTED_VERSION=TORCH_HIP_VERSION"]),
        ],
        own_names=program.own_names(),
        opened=[name for name, pattern in OPENINGS.items() if program.mentions(pattern)],
        declared_templates=program.declared_templates(),
        uses_cub=any(cub.HEADER.fullmatch(one.name) for source in program.sources for one in source.whole.includes()),
        host_needs_compat=any(has_compat(one.options) for one in compiles)
        and any(needs_compat_header(source.whole, source.path) for source in program.read_by_host_files()),
        host_lacks_bf16=policy.has_shims and _host_lacks_bf16(program),
        conflict=conflict,
        blockers=worded(blockers, can_edit=policy.can_edit),
        notices=list(_warp_notices(linted, sources, for_32_lanes, can_edit=policy.can_edit)),
        suspects=sorted({one.place.source.path for one in _compile_findings(findings) if one.place}),
        level_files=program.level_files,
        asking_files=[one.path for one in program.read_by_host_files() if RUNTIME_QUERY.search(one.whole.code)],
        blank_kernels=sorted(_blank_kernels(program)) if program.level_files else [],
        ptx_files=[
            source.path for source in program.sources if source.is_translated and needs_ptx_header(source.whole)
        ],
    )
