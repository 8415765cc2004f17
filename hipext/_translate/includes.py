"""`#include` lines: CUDA's headers that hipify does not know, and the project's own, which it must not rename."""

import re
from collections.abc import Iterator

from hipext._sources.text import Include, Text
from hipext._translate import ptx
from hipext._translate.edits import Context, Edit

_STANDARD = (
    "algorithm|array|bit|cassert|cfloat|climits|cmath|concepts|cstddef|cstdint|cstdlib|functional|initializer_list"
    "|limits|optional|ratio|span|tuple|type_traits|utility"
)
_ROCM_HEADERS = {
    r"cuda\.h|device_(launch_parameters|types|(atomic|double)_functions)\.h|(crt/)?host_(defines|config)\.h"
    r"|(crt/)?(common|math|vector|driver)_functions\.h|(builtin|texture|surface)_types\.h|cuda_device_runtime_api\.h"
    r"|sm_\d+_(intrinsics|atomic_functions)\.h|(texture|surface)_(indirect|fetch)_functions\.h": "hip/hip_runtime.h",
    r"math_constants\.h": "hip/hip_math_constants.h",
    r"cuda_fp16\.hpp": "hip/hip_fp16.h",
    r"cuda_bf16\.hpp": "hip/hip_bf16.h",
    r"cublas_api\.h": "hipblas/hipblas.h",
    r"cub/[\w/]+\.cuh": "hipcub/hipcub.hpp",
    r"ATen/CUDAGeneratorImpl\.h": "ATen/hip/HIPGeneratorImpl.h",
}
_SHIMS = {
    r"cooperative_groups\.h": "hipext/compat/groups.h",
    r"cooperative_groups/(reduce|scan|memcpy_async)\.h": "hipext/compat/group_algorithms.h",
    r"cuda_fp8\.h(pp)?": "hipext/compat/fp8.h",
    r"cuda_pipeline(_primitives)?\.h": "hipext/compat/pipeline.h",
    r"cub/[\w/]+\.cuh|hipcub/[\w/]+\.hpp": "hipext/compat/cub.h",
    r"ATen/(cuda|hip)/cub\.cuh": "hipext/compat/torch_cub.h",
}
_STANDARD_LIBRARY = {rf"cuda/std/({_STANDARD})": "hipext/compat/standard_library.h"}
# A copy of one of these among the project's headers is for CUDA builds.
_VENDOR_HEADER = re.compile(r"[^/]+|(cub|thrust|ATen|c10)/.*")


def replacement(name: str, context: Context) -> str | None:
    """The header that takes the place of one that is not the project's."""
    table = _ROCM_HEADERS
    if context.has_compat:
        table = _SHIMS | ptx.HEADERS | ({} if context.has_libhipcxx else _STANDARD_LIBRARY) | table
    return next((header for pattern, header in table.items() if re.fullmatch(pattern, name)), None)


def _edit(include: Include, context: Context) -> Edit:
    name, is_own = include.name, include.name in context.own_includes
    if not is_own or (name.startswith("cub/") and not include.is_quoted):
        if header := replacement(name, context):
            return Edit(include.start, include.end, f"#include <{header}>")
    elif include.is_quoted or not _VENDOR_HEADER.fullmatch(name):
        return Edit(include.start, include.end, _spelled(include))
    return Edit(include.start, include.end, _spelled(include), is_final=False)


def _spelled(include: Include) -> str:
    """In the one way that hipify recognises."""
    return f'#include "{include.name}"' if include.is_quoted else f"#include <{include.name}>"


def rewrite_includes(text: Text, context: Context) -> Iterator[Edit]:
    for include in text.includes():
        edit = _edit(include, context)
        yield edit._replace(text="\n" * text.raw.count("\n", edit.start, edit.end) + edit.text)
