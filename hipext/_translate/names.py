"""Names that hipify leaves, and that ROCm spells in another way or means something else by."""

import re
from collections.abc import Iterator

from hipext._sources.outline import outline_of
from hipext._sources.text import Text, blanked
from hipext._translate.edits import Context, Edit

_INTEGER = "(?:u?short|u?int|u?ll)"
WARP_FUNCTIONS = (
    r"(?:shfl(?:_up|_down|_xor)?|ballot|any|all)(?:_sync)?|uni_sync|match_(?:any|all)_sync|syncwarp|activemask"
    r"|reduce_(?:add|min|max|and|or|xor)_sync|lane_id|lanemask_(?:lt|eq|gt)"
)
# For these, <hipext/compat/> has a function whose name starts with `__hipext_` and that gives CUDA's results.
CORRECTED = re.compile(
    rf"""\b__({WARP_FUNCTIONS}
      | popc(?:ll)? | ffs(?:ll)? | fns | umul24 | u?rhadd | uhadd | u?sad | ldcg
      | (?:(?:float|double)2u?(?:int|ll) | (?:u?int|u?ll|double)2float | u?ll2double)_r[nzdu]
      | (?:[fd](?:add|sub|mul) | fr?sqrt)_rn | saturatef
      | half2{_INTEGER}_r[nzdu] | {_INTEGER}2half_r[zdu] | double2bfloat16 | int2bfloat16_rn
      | u?short_as_bfloat16 | bfloat16_as_u?short | low2bfloat162?
      | h(?:add|sub|mul)2?_(?:rn|sat) | hfma2?(?:_sat)? | h(?:max|min)2?(?:_nan)? | hisinf | hisnan2
      | h(?:eq|ne|lt|le|gt|ge)u?(?:2|2_mask)? | hb(?:eq|ne|lt|le|gt|ge)u?2
    )\b""",
    re.VERBOSE,
)
# All that such a start can become through `##` is corrected.
_PASTED_WARP_FUNCTION = re.compile(r"\b__(?=(?:shfl\w*|match_\w*|reduce_\w*)\s*##|\s*##\s*\w+\s*##\s*_sync\b)")
MIXED_GEMM = re.compile(r"\bcublasGemm(?:Batched|StridedBatched)?Ex\b")
_WARP_SIZE = re.compile(r"(?P<member>(?:\.|->|\w::)\s*)?\bwarpSize\b")
_DECLARES_WARP_SIZE = re.compile(r"(?<![\w:])(?P<type>(?:\w[\w:]*[ \t]+){1,5})(?P<name>warpSize)\s*(?:[={][^;]*)?;")

# ROCm has these under its own prefix.
_SPELLINGS = {
    r"cuda(Stream(Legacy|PerThread|GetDevice|GetId|[GS]etAttribute|Attr\w+)|Func(Attribute|tion_t)|GetFuncBySymbol"
    r"|Launch(KernelExC?|Config_t|Attribute(ID|Value|Cooperative|Priority)?)|Access(PolicyWindow|Property\w*)"
    r"|Error(StreamCapture\w+|CooperativeLaunchTooLarge|IllegalState|CapturedEvent)|HostRegisterReadOnly"
    r"|OccupancyAvailableDynamicSMemPerBlock|InvalidDeviceId|MemcpyFromArray|DeviceP2PAttr|DevP2PAttr\w+)": r"hip\1",
    r"cudaDevAttrMaxBlocksPerMultiprocessor": "hipDeviceAttributeMaxBlocksPerMultiProcessor",
    r"cudaDevAttrReservedSharedMemoryPerBlock": "hipDeviceAttributeReservedSharedMemPerBlock",
    r"cudaDevAttrGpuOverlap": "hipDeviceAttributeDeviceOverlap",
    r"cuda((?:Kernel|Mem(?:Alloc|Free|cpy)|ChildGraph|Event(?:Record|Wait))NodeParams|MemsetParams|KernelNodeAttr\w+"
    r"|MemPool(?:(?:Ex|Im)port\w+|PtrExportData)|(?:Import|Destroy)?External(?:Memory|Semaphore)\w*"
    r"|(?:Signal|Wait)ExternalSemaphoresAsync|GraphicsResource(?:_t)?|CreateChannelDescHalf\d?"
    r"|Error(?:Already(?:Acquired|Mapped)|ArrayIsMapped|NotMapped\w*|FileNotFound|InvalidSource))": r"hip\1",
    r"cuGetError(Name|String)": r"hipDrvGetError\1",
    r"curand(State(?:Scrambled)?Sobol(?:32|64))": r"hiprand\1",
    r"CURAND_((?:SCRAMBLED_)?DIRECTION_VECTORS_\w+|ORDERING_\w+)": r"HIPRAND_\1",
    r"(make_)?cu(C(abs|add|div|fma|imag|mul|onj|real|sub)f?|FloatComplex|Complex(Double|Float)To\w+)": r"\1hip\2",
    r"make_cu((Float|Double)?Complex)": r"make_hip\1",
    r"cublas(\w+)_v2|cublas([SDCZ]gemv(?:Strided)?Batched|RotEx)": r"hipblas\1\2",
    r"CUBLAS_(COMPUTE_(16F|32F|32I|64F)\w*|FILL_MODE_FULL)": r"HIPBLAS_\1",
    r"CUBLAS_GEMM_DFALT(_TENSOR_OP)?": "HIPBLAS_GEMM_DEFAULT",
    r"CUDART_(\w+_(FP|BF)16)": r"HIPRT_\1",
    r"CUDART_CB": "",
    r"CUDART_(?!VERSION|DEVICE)([A-Z0-9_]+)": r"HIP_\1",
    r"__nv_(bfloat162?_raw)": r"__hip_\1",
    r"CUB_(MIN|MAX|QUOTIENT_(?:FLOOR|CEILING)|ROUND_(?:UP|DOWN)_NEAREST|RUNTIME_FUNCTION)": r"HIPCUB_\1",
    r"AT_CHECK": "TORCH_CHECK",
}
# HIP has one switch for the operators of a half and of a pair.
_HALF_SWITCH = re.compile(r"\b__CUDA_NO_HALF2?_(OPERATORS|CONVERSIONS)__\b")
# By these, a header such as NVIDIA's helper_cuda.h asks what was included before it.
_GUARDS = {
    "__DRIVER_TYPES_H__": "HIP_INCLUDE_HIP_DRIVER_TYPES_H",
    "__VECTOR_TYPES_H__": "HIP_INCLUDE_HIP_AMD_DETAIL_HIP_VECTOR_TYPES_H",
    "__CUDA_RUNTIME_H__": "HIP_INCLUDE_HIP_HIP_RUNTIME_H",
    "__CUDA_RUNTIME_API_H__": "HIP_INCLUDE_HIP_HIP_RUNTIME_API_H",
    "__CUDA_FP16_H__": "HIP_INCLUDE_HIP_HIP_FP16_H",
    "__CUDA_FP16_TYPES_EXIST__": "HIP_INCLUDE_HIP_HIP_FP16_H",
    "__CUDA_BF16_H__": "HIP_INCLUDE_HIP_HIP_BF16_H",
    "__CUDA_BF16_TYPES_EXIST__": "HIP_INCLUDE_HIP_HIP_BF16_H",
}
_GUARD = re.compile(rf"\b(?:{'|'.join(_GUARDS)})\b")
RESPELLED = re.compile(rf"\b(?:{'|'.join(_SPELLINGS)})\b")


def _members_under_both_names(text: Text) -> Iterator[Edit]:
    """A class's own code has `warpSize` renamed, and `.warpSize` stays, since it may be the device's property."""
    for found in _DECLARES_WARP_SIZE.finditer(text.code):
        outline = outline_of(blanked(text.code, [(one.start, one.end) for one in text.directives]))
        if outline.is_in_a_class(found.start("name")) and not outline.function_at(found.start("name")):
            yield Edit(*found.span("name"), "warpSize")
            if "static" in found["type"]:
                yield Edit(found.end() - 1, found.end() - 1, ", __hipext_warpSize = warpSize")
            else:
                yield Edit(found.start("type"), found.start("type"), "union { ")
                yield Edit(found.end(), found.end(), f" {found['type']} __hipext_warpSize; }};")


def correct_functions(text: Text, context: Context) -> Iterator[Edit]:
    """A project's own definition is renamed too, and so still outranks hipext's."""
    if context.has_compat:
        for found in CORRECTED.finditer(text.code):
            yield Edit(*found.span(), f"__hipext_{found[1]}")
        for found in _PASTED_WARP_FUNCTION.finditer(text.code) if "##" in text.code else ():
            yield Edit(*found.span(), "__hipext_")
        if "warpSize" not in context.own_names and "warpSize" in text.code:
            yield from _members_under_both_names(text)
            for found in _WARP_SIZE.finditer(text.code):
                if not found["member"]:
                    yield Edit(*found.span(), "__hipext_warpSize")


def respell_names(text: Text, context: Context) -> Iterator[Edit]:
    for found in RESPELLED.finditer(text.code):
        if found[0] not in context.own_names:
            matches = ((re.fullmatch(pattern, found[0]), spelling) for pattern, spelling in _SPELLINGS.items())
            yield Edit(*found.span(), next(match.expand(spelling) for match, spelling in matches if match))


def respell_half_switches(text: Text, context: Context) -> Iterator[Edit]:
    """A package tests them to see whether it must bring its own operators, or undefines them to get the vendor's."""
    for found in _HALF_SWITCH.finditer(text.code) if context.has_profile else ():
        is_defined_here = re.search(r"\bdefine\s+$", text.code[max(0, found.start() - 20) : found.start()])
        has_no_value = re.compile(r"[ \t]*$", re.MULTILINE).match(text.code, found.end())
        value = " 1" if is_defined_here and has_no_value else ""  # As torch's flags define it.
        yield Edit(*found.span(), f"__HIP_NO_HALF_{found[1]}__{value}")


def respell_header_guards(text: Text, context: Context) -> Iterator[Edit]:
    """A file that defines one keeps it."""
    for condition in text.conditions() if context.has_profile else ():
        for found in _GUARD.finditer(text.code, condition.start, condition.end):
            if not re.search(rf"\bdefine\s+{found[0]}", text.code):
                yield Edit(*found.span(), _GUARDS[found[0]])
