"""Why a compile failed, with its first real error, or why it was slow."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hipext._compile.inputs import Inputs
from hipext._compile.lean import LEAN_HEADERS
from hipext._compile.ninja_file import Step
from hipext._errors import FULL_DISK
from hipext._host.facts import Host
from hipext._host.files import is_utf_16
from hipext._host.rocm_packages import header_cure
from hipext._host.tree import is_inside
from hipext._portability.check import check_files

_ERROR = re.compile(r"\b(error|fatal)\b(?: #[\w-]+)? *:|undefined reference|relocation truncated|cannot find -l|Killed")
_MISSING_HEADER = re.compile(r"fatal error: '?([^\s':]+)(?:' file not found|: No such file)")
_SHOWN_LINES, _SHOWN_WIDTH, _SHOWN_FINDINGS = 6, 300, 8
_SLOW_SECONDS = 20
_CAUSES = {
    r"Killed|signal 9|code=137|[Oo]ut of memory|Cannot allocate memory|std::bad_alloc": (
        "The compiler was killed, most likely for lack of memory. Lower the jobs setting or MAX_JOBS; "
        "a maintainer can raise memory-per-job."
    ),
    r"No space left|Disk quota": FULL_DISK,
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
    r"cannot find -l|unable to find library": "A library is missing. Install it, or add its folder to library-dirs.",
    r"unknown argument|unsupported option|[Uu]nknown option|unrecognized command.line option": (
        "This compiler does not take that flag. A vendor's own flags belong in cuda.flags or rocm.flags."
    ),
    r"(no operator|invalid operands|(no suitable|more than one|no matching) conver).*(half|bfloat)": (
        "torch's flags turn off the operators and conversions of half types. Set half-operators = true."
    ),
    r"(cu[a-z]+|hip[a-z]+|roc[a-z]+|thrust|nv|crt)[\w/]*\.(h|hpp|cuh)'?:? (No such file|file not found)": (
        "That header is part of the vendor's libraries. Install its development package, "
        "or add its folder to system-include-dirs."
    ),
    r"fatal error: .*(No such file or directory|file not found)": (
        "A header is missing. Add its folder to include-dirs; for a submodule, run `git submodule update --init`."
    ),
}


def first_error(output: Sequence[str]) -> list[str]:
    start = next(
        (index for index, line in enumerate(output) if _ERROR.search(line)), max(0, len(output) - _SHOWN_LINES)
    )
    shown = list(output[start : start + _SHOWN_LINES])
    end = next((index for index, line in enumerate(shown) if index and _ERROR.search(line)), len(shown))
    chain = [line for line in output[:start] if line.startswith("In file included from")][:1]
    return [line[:_SHOWN_WIDTH] for line in chain + shown[:end] if line.strip()]


def _advice(inputs: Inputs, host: Host) -> Iterator[str]:
    if wide := sorted(filter(is_utf_16, inputs.closure.files)):
        yield f"{host.tree.name_of(wide[0])} is saved as UTF-16. Save it as UTF-8."
        return
    if inputs.lean is not None:
        yield (
            "lean-headers is on for this file. If it needs more of torch, include that header (such as "
            "<ATen/ops/cat.h>), or turn the stand-in off for it:\n"
            f"  [[tool.hipext.overrides]]\n  files = [{json.dumps(inputs.unit.source)}]\n  lean-headers = false"
        )
    if host.backend == "rocm":
        own = [path for path in inputs.closure.files if not is_inside(path, inputs.headers.system_include_dirs)]
        report = check_files(sorted(map(Path, own)), host.tree.root)
        if blockers := [finding for finding in report if finding.rule.kind == "compile"]:
            listed = "".join(f"  {finding}\n" for finding in blockers[:_SHOWN_FINDINGS])
            yield (
                f"This file has code that ROCm cannot compile (`hipext check` lists it all):\n{listed}"
                f'If {inputs.extension.name} is for NVIDIA GPUs only, set backends = ["cuda"] on it.'
            )


def _causes(text: str, host: Host) -> Iterator[str]:
    """The most specific first."""
    missing = _MISSING_HEADER.search(text)
    if missing and host.backend == "rocm" and host.toolkit and (cure := header_cure(host.toolkit, missing[1])):
        yield cure
    yield from (cause for pattern, cause in _CAUSES.items() if re.search(pattern, text, re.DOTALL))


def explain(headline: str, output: Sequence[str], host: Host, inputs: Inputs | None = None, status: str = "") -> str:
    error = first_error(output)
    text = "\n".join([status, *error])
    advice = list(_advice(inputs, host)) if inputs else []
    causes = list(_causes(text, host))[:1]
    return "\n".join(
        [headline, *(f"  {line}" for line in error), *(f"Likely cause: {cause}" for cause in causes), *advice]
    )


def slowest(steps: Sequence[Step], seconds: Mapping[str, float]) -> Iterator[str]:
    for step in sorted(steps, key=lambda step: -seconds.get(step.output, 0))[:3]:
        if step.inputs and seconds.get(step.output, 0) >= _SLOW_SECONDS:
            unit, header = step.inputs.unit, step.inputs.heavy_header
            causes = [f"{len(unit.targets)} targets"] if len(unit.targets) > 1 else []
            if header:
                can_be_lean = unit.language == "device" and header in LEAN_HEADERS and not unit.options.lean_headers
                causes.append(f"includes {header}" + "; try lean-headers" * can_be_lean)
            why = f" ({', '.join(causes)})" if causes else ""
            yield f"slow: {step.title} took {seconds[step.output]:.0f} s{why}"
