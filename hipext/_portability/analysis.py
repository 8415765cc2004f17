"""What a ROCm build learns from an extension's sources before it compiles them, and whether it goes on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipext._archs.target import join
from hipext._plan.build_request import Policy
from hipext._plan.model import ExtensionPlan
from hipext._portability.findings import (
    Compile,
    Finding,
    findings_of,
    has_compat,
    lint_input,
    roots_of,
    shown_name,
    wave_sizes,
)
from hipext._portability.places import Place
from hipext._portability.program import Program
from hipext._portability.rules import RULES, LintInput
from hipext._translate.names import MIXED_GEMM
from hipext._translate.rewrite import needs_compat_header

OVERRIDE = "allow-unportable"
"""The setting that turns `Analysis.blockers` into notices."""
# The last toolkit before fp8 and clusters, which hipext does not supply.
_ANSWERED_CUDA = 11070
_SHOWN = 6


@dataclass(frozen=True)
class Analysis:
    """Plain data, so that a build folder can keep it."""

    warps: str
    is_decided: bool
    """Whether the sources or a choice gave that model."""
    macros: list[str]
    own_names: list[str]
    declared_templates: list[str]
    host_needs_compat: bool
    host_lacks_bf16: bool
    """cuBLAS's header brings <cuda_bf16.h>, also through torch's, and hipBLAS's does not."""
    conflict: str
    """Why no warp model can be chosen for a target of 64 lanes, where that stops the build."""
    blockers: list[str]
    notices: list[str]
    suspects: list[str]
    """The paths of the files that may hold what ROCm cannot compile."""


def listed(findings: Sequence[object]) -> str:
    more = f"\n  and {len(findings) - _SHOWN} more, which `hipext check` lists" if len(findings) > _SHOWN else ""
    return "".join(f"\n  {finding}" for finding in findings[:_SHOWN]) + more


def _blocks(finding: Finding, program: Program, *, is_strict: bool) -> bool:
    """A maintainer's build is stopped only by what the compiler would stop at, since it may have built before."""
    place = finding.place
    assert place
    function = place.source.outline.function_at(place.offset)
    stops_an_owner = is_strict and (not function or program.may_call(function))
    if finding.rule.kind == "numbers":
        return place.is_sure and (stops_an_owner if finding.rule.name == "idle-on-rocm" else is_strict)
    if finding.rule.name in ("inline-ptx", "nvidia-library") and place.source.is_surely_read(place.start):
        is_missing = place.what.startswith(("cutlass/", "cute/")) and place.what not in place.source.found_includes
        return stops_an_owner or place.is_sure or is_missing
    return False


def _both_lines(linted: LintInput, base: Path) -> str:
    def line(place: Place) -> str:
        return f"\n  {shown_name(place.source.path, base)}:{place.line}: `{place.what}`"

    evidence = linted.evidence
    return f"{line(evidence.of_32_lanes[0])} assumes 32 lanes{line(evidence.of_the_real_wave[0])} follows the real wave"


def _conflict(linted: LintInput, extension: ExtensionPlan, base: Path) -> str:
    wide = [target for target in extension.targets if 64 in wave_sizes([target])] or extension.targets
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
    if linted.evidence.uses_hip_groups:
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


def _compile_findings(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.rule.kind == "compile"]


def analyse(extension: ExtensionPlan, compiles: Sequence[Compile], base: Path, policy: Policy) -> Analysis:
    roots = roots_of(compiles)
    sizes = wave_sizes(extension.targets, [one.options for one in compiles if one.language == "device"])
    linted = lint_input(Program(roots, extension.macros), extension.warps, sizes)
    findings = list(findings_of(linted, RULES, base))
    macros, notices = [], []
    asks_version = any(f.rule.name == "cuda-version" and re.search("CUDA(RT)?_V", f.reason) for f in findings)
    if asks_version and policy.has_shims and not linted.program.knows_rocm:
        answers = [f"{name}={_ANSWERED_CUDA}" for name in ("CUDA_VERSION", "CUDART_VERSION")]
        answered = lint_input(Program(roots, extension.macros, answers), extension.warps, sizes)
        others = [one for one in findings_of(answered, RULES, base) if one.rule.name != "cuda-version"]
        if len(_compile_findings(others)) <= len(_compile_findings(findings)):
            linted, findings = answered, others
            macros.append(f"HIPEXT_CUDA_VERSION={_ANSWERED_CUDA}")
            notices.append("its sources ask for CUDA's version and never for ROCm, so they are told 11.7.")
    program, evidence, warps = linted.program, linted.evidence, linted.warps
    conflict = ""
    if warps.is_undecided and warps.has_64_lanes:
        findings = [one for one in findings if one.rule.name not in ("mixed-warps", "lane-32", "ballot-32")]
        conflict = _conflict(linted, extension, base)
    elif warps.model == "cuda" and 64 in sizes and evidence.of_the_real_wave:
        place = evidence.of_the_real_wave[0]
        where = f"{shown_name(place.source.path, base)}:{place.line}"
        notices.append(f"its warps have 32 lanes, and `{place.what}` at {where} still follows the real wave of 64.")
    blockers = [one for one in findings if _blocks(one, program, is_strict=policy.is_strict)]
    if blockers:  # The user should learn the whole extent of the port at once.
        blockers += [one for one in _compile_findings(findings) if one not in blockers]
    doubts = [
        one
        for one in findings
        if one.rule.kind == "numbers" and one not in blockers and (one.rule.name != "lane-32" or evidence.uses_warps)
    ]
    if doubts:
        doubts.sort(key=lambda one: not (one.place and one.place.is_sure))
        notices.append(f"it may compute something else on ROCm than on CUDA:{listed(doubts)}")
    return Analysis(
        warps=warps.model,
        is_decided=not warps.is_undecided,
        macros=[*_macros(linted), *macros],
        own_names=program.own_names(),
        declared_templates=program.declared_templates(),
        host_needs_compat=any(has_compat(one.options) for one in compiles)
        and any(needs_compat_header(source.whole, source.path) for source in program.read_by_host_files()),
        host_lacks_bf16=policy.has_shims and _host_lacks_bf16(program),
        conflict=conflict,
        blockers=list(map(str, blockers)),
        notices=notices,
        suspects=sorted({one.place.source.path for one in _compile_findings(findings) if one.place}),
    )
