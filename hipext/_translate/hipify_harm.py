"""What torch's hipify would change, and must not."""

import re
from collections.abc import Iterator

from hipext._sources.text import Text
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
# Some releases give these the names of HIP's types, whose bits on gfx942 mean other numbers.
_FP8_NAMES = re.compile(r"\b__(nv_(fp8\w*|saturation_t|cvt_\w*fp8\w*)|NV_(E4M3|E5M2|NOSAT|SATFINITE))\b")
_HEADER_NAME = re.compile(r"[\w/]+\.(h|hpp|cuh)")


def keep_ordinary_names(text: Text, context: Context) -> Iterator[Edit]:
    return map(kept, _ORDINARY_NAMES.finditer(text.code))


def keep_fp8_names(text: Text, context: Context) -> Iterator[Edit]:
    return map(kept, _FP8_NAMES.finditer(text.code) if context.has_compat else ())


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
