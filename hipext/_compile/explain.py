"""Why a compile failed, with its first real error, or why it was slow."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from hipext._compile.analyses import compile_of, cure_for_unportable
from hipext._compile.causes import likely_causes
from hipext._compile.inputs import Inputs
from hipext._compile.ninja_file import Step
from hipext._errors import Diagnosis
from hipext._machine.facts import Host
from hipext._portability.analysis import listed, sources_of, worded
from hipext._portability.findings import Finding, findings_of, lint_input
from hipext._portability.rules import RULES
from hipext._system.files import is_utf_16, read_bytes

_ERROR = re.compile(r"\b(error|fatal)\b(?: #[\w-]+)? *:|undefined reference|relocation truncated|cannot find -l|Killed")
_LINK_FAILED = re.compile(r"ld returned \d+ exit status|linker command failed")
_RENAMED = re.compile(r"__hipext_(?:torch_|cub_|(?=warpSize|cuda[A-Z]))|(?<=__)hipext_")
# `hipext/ptx/operands.h` spells the instruction in a template's arguments.
_REFUSED_PTX = re.compile(r"call to '[^']*\bptx::require<(?P<letters>[^>]*)>.* with 'error' attribute: .*")
_SHOWN_LINES, _SHOWN_WIDTH = 6, 300
_SLOW_SECONDS = 20
_LONGEST_ASM_LINES = 12


def _naming_the_instruction(refusal: re.Match[str]) -> str:
    opcode = "".join(chr(int(number) % 256) for number in re.findall(r"-?\d+", refusal["letters"]))
    return f"hipext cannot translate the PTX instruction `{opcode}` as it is used here"


def first_error(output: Sequence[str]) -> list[str]:
    start = next(
        (index for index, line in enumerate(output) if _ERROR.search(line)), max(0, len(output) - _SHOWN_LINES)
    )
    if start and _LINK_FAILED.search(output[start]):  # The linker has given its reason before that, in any words.
        return [line[:_SHOWN_WIDTH] for line in output[:start][-_SHOWN_LINES:] if line.strip()]
    shown = list(output[start : start + _SHOWN_LINES])
    end = next((index for index, line in enumerate(shown) if index and _ERROR.search(line)), len(shown))
    if shown and _REFUSED_PTX.search(shown[0]):  # The next lines would show the statement as it was rewritten.
        shown, end = [_REFUSED_PTX.sub(_naming_the_instruction, shown[0])], 1
    chain = [line for line in output[:start] if line.startswith("In file included from")][:1]
    return [line[:_SHOWN_WIDTH] for line in chain + shown[:end] if line.strip()]


def _unportable(inputs: Inputs, output: str, host: Host) -> list[Finding]:
    """The file's findings, if the compiler stopped at one of them."""
    if not re.search(r":\d+:|<inline asm>", output):
        return []  # It stopped at no line, so there is no need to read the sources.
    linted = lint_input(sources_of(inputs.extension, [compile_of(inputs)], host.tree.root))
    findings = list(findings_of(linted, [rule for rule in RULES if rule.kind == "compile"], host.tree.root))

    def is_named(finding: Finding) -> bool:
        name = re.escape(os.path.basename(finding.file))
        # A statement may span lines, and the assembler names no line of the source.
        is_ptx = finding.rule.name == "inline-ptx"
        if is_ptx and "<inline asm>" in output:
            return True
        span, topic = (_LONGEST_ASM_LINES, r".*\b(asm|PTX)\b") if is_ptx else (1, "")
        return any(re.search(rf"\b{name}:{finding.line + offset}:{topic}", output) for offset in range(span))

    named = [finding for finding in findings if is_named(finding)]
    if not named:
        return []
    return named + [finding for finding in findings if finding not in named]


def _advice(
    output: Sequence[str], status: str, host: Host, inputs: Inputs | None, *, can_edit: bool
) -> tuple[list[str], Diagnosis]:
    """The lines that follow the compiler's, and all of it in brief."""
    if inputs and (wide := sorted(path for path in inputs.closure.files if is_utf_16(read_bytes(path)))):
        reason, cure = f"{host.tree.name_of(wide[0])} is saved as UTF-16.", "Save it as UTF-8."
        return [f"{reason} {cure}"], Diagnosis("the package", reason, cure)
    whole, error = "\n".join(output), first_error(output)
    reason = _RENAMED.sub("", next((line for line in error if _ERROR.search(line)), error[-1] if error else status))
    if inputs and host.backend == "rocm" and (findings := _unportable(inputs, whole, host)):
        texts, cure = worded(findings, can_edit=can_edit), cure_for_unportable(inputs.extension, can_edit=can_edit)
        lines = [f"This file has code that ROCm cannot compile:{listed(texts, can_edit=can_edit)}"]
        if not can_edit or any(finding.rule.name.startswith(("nvidia", "inline-ptx")) for finding in findings):
            lines.append(cure)
        return lines, Diagnosis("a limit of hipext", texts[0], cure)
    if inputs and _REFUSED_PTX.search(whole):
        cure = cure_for_unportable(inputs.extension, can_edit=can_edit)
        return [cure], Diagnosis("a limit of hipext", reason, cure)
    if cause := next(likely_causes("\n".join([status, *error]), whole, host, inputs, can_edit=can_edit), None):
        return [f"Likely cause: {cause.text}"], Diagnosis(cause.obstacle, reason, cause.text)
    if inputs and host.backend == "rocm":
        cure = (
            "Try its newest release. If that builds for an NVIDIA GPU with this release of torch, report it to hipext."
        )
        return [], Diagnosis("the package, or a limit of hipext", reason, cure)
    return [], Diagnosis("the package", reason, "Try its newest release, or the torch that it was written for.")


def explain(
    headline: str,
    output: Sequence[str],
    host: Host,
    inputs: Inputs | None = None,
    status: str = "",
    *,
    can_edit: bool = True,
) -> tuple[str, Diagnosis]:
    # The user's file has CUDA's names, where the copy has hipext's.
    error = [f"  {_RENAMED.sub('', line)}" for line in first_error(output)]
    advice, diagnosis = _advice(output, status, host, inputs, can_edit=can_edit)
    return "\n".join([headline, *error, *advice]), diagnosis


def slowest(steps: Sequence[Step], seconds: Mapping[str, float], *, can_edit: bool) -> Iterator[str]:
    """Only a project that has chosen hipext has a table in which to follow advice."""
    for step in sorted(steps, key=lambda step: -seconds.get(step.output, 0))[:3]:
        if step.inputs and seconds.get(step.output, 0) >= _SLOW_SECONDS:
            unit, header = step.inputs.unit, step.inputs.heavy_header
            causes = [f"{len(unit.targets)} targets"] if len(unit.targets) > 1 else []
            if header:
                can_be_lean = not unit.options.lean_headers
                causes.append(f"includes {header}" + ("; try lean-headers" if can_be_lean and can_edit else ""))
            why = f" ({', '.join(causes)})" if causes else ""
            yield f"slow: {step.title} took {seconds[step.output]:.0f} s{why}"
