"""What torch's hipify would change, and must not."""

import re
from collections.abc import Iterator

from hipext._sources.text import CONDITIONS, Directive, Text
from hipext._translate.edits import CUDA_SUFFIXES, Context, Edit, kept

# Entries of its tables that are no names of CUDA's, most of them from Caffe2.
_ORDINARY_NAMES = re.compile(
    r"\b((MAJOR|MINOR)_VERSION|PATCH_LEVEL|HIP_CHECK|CaffeHipGetDevice|cu_err|cuda_nccl_gpu|mixed_utils"
    r"|operator_fallback_gpu|spatial_batch_norm_op_impl|recurrent_network_executor_gpu|max_pool_with_index_gpu"
    r"|generate_proposals_op_util_nms_gpu|top_k_(heap|radix)_selection|Gpu(Atomics|Defs|ScanUtils|BitonicSort))\b"
)
# It drops the `std` from these. The global ones take only `int` or `double` on the host, and no `std::complex`.
_STANDARD_CALL = re.compile(r"std::(max|min|ceil|floor|exp|log|pow|fabs|fmod|remainder|frexp)(?=\()")
_QUALIFIED = re.compile(r"(\w|\w::)$")
# Such a file keeps source code or the names of CUDA's functions in strings.
_LOADS_CODE = re.compile(r"\b(nvrtc\w+|dlsym|dlopen|cuGetProcAddress|cuModuleLoad\w*|\w*[jJ]iterator\w*)\b")
_HEADER_NAME = re.compile(r"[\w/]+\.(h|hpp|cuh)")
_TESTS_HIP = re.compile(r"(?<![!\w(])\s*(defined\s*\(?\s*)?__HIP(CC|_PLATFORM_AMD)?__\b")
_CUDA_VERSION = re.compile(r"\bCUDA(RT)?_VERSION\b")
_DEFINED_CUDA_MACRO = re.compile(r"\s*(\w*CUDA\w*)")


def keep_ordinary_names(text: Text, context: Context) -> Iterator[Edit]:
    return map(kept, _ORDINARY_NAMES.finditer(text.code))


def keep_standard_calls(text: Text, context: Context) -> Iterator[Edit]:
    was_loosened = context.has_compat and context.suffix in CUDA_SUFFIXES
    for found in _STANDARD_CALL.finditer(text.code):
        is_the_standard = not _QUALIFIED.search(text.code, max(0, found.start() - 3), found.start())
        if was_loosened and is_the_standard and found[1] in ("min", "max"):
            yield Edit(*found.span(), f"hipext::compat::standard::{found[1]}")
        else:
            yield kept(found)


def keep_comments_and_strings(text: Text, context: Context) -> Iterator[Edit]:
    spans = list(text.comments)
    if not _LOADS_CODE.search(text.code):
        spans += [span for span in text.strings if not _HEADER_NAME.fullmatch(text.raw, *span)]
    return (Edit(start, end, text.raw[start:end]) for start, end in spans)


def _tests_hip(directive: Directive) -> bool:
    return (
        not directive.kind.endswith("ndef")
        and "__CUDACC__" not in directive.rest
        and bool(_TESTS_HIP.search(directive.rest))
    )


def tells_nvcc_from_hip(text: Text) -> bool:
    """Whether the file has its own way for HIP's compiler beside its way for nvcc, as glm and Eigen have."""
    if "__CUDACC__" not in text.code or "__HIP" not in text.code:
        return False
    defined = {word for one in text.directives if one.kind == "define" for word in one.rest.split()[:1]}
    # For each open conditional, whether one of its conditions has tested for nvcc.
    stack: list[bool] = []
    for directive in text.directives:
        if directive.kind.startswith("if"):
            stack.append(False)
        if directive.kind == "endif":
            del stack[-1:]
        elif stack and directive.kind in CONDITIONS:
            if stack[-1] and _tests_hip(directive):
                return True
            stack[-1] |= "__CUDACC__" in directive.rest and "__HIP" not in directive.rest
        elif any(stack) and directive.kind == "define":
            macro = _DEFINED_CUDA_MACRO.match(directive.rest)
            if macro and macro[1].replace("CUDA", "HIP") in defined:
                return True
    return False


def keep_tests_for_nvcc(text: Text, context: Context) -> Iterator[Edit]:
    if tells_nvcc_from_hip(text):
        for directive in text.conditions():
            if "__HIP" not in directive.rest:
                yield from map(kept, re.compile(r"\b__CUDACC__\b").finditer(text.code, directive.start, directive.end))


def rewrite_cuda_version(text: Text, context: Context) -> Iterator[Edit]:
    """hipify makes it TORCH_HIP_VERSION, such as 702. That will do as a number to report, and not in a condition."""
    conditions = [(one.start, one.end) for one in text.conditions() if "_VERSION" in one.rest]
    for found in _CUDA_VERSION.finditer(text.code):
        if found[0] in context.own_names:
            yield kept(found)
        elif any(start < found.start() < end for start, end in conditions):
            yield Edit(*found.span(), "HIPEXT_CUDA_VERSION")
        else:
            yield Edit(*found.span(), "TORCH_HIP_VERSION")
