"""Kernels for NVIDIA and AMD GPUs from one source. On the CPU, each operator runs its plain PyTorch reference."""

from . import reference
from ._dispatch import force_path, last_path, paths
from ._flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from ._flash_attn_packed import (
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
)
from ._gptq import gptq_dequantize, gptq_gemm
from ._gptq_linear import GPTQLinear
from ._linear import linear
from ._rowwise import amax, layer_norm, softmax
from ._rwkv7 import rwkv7

__all__ = [
    "GPTQLinear",
    "amax",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "force_path",
    "gptq_dequantize",
    "gptq_gemm",
    "last_path",
    "layer_norm",
    "linear",
    "paths",
    "reference",
    "rwkv7",
    "softmax",
]
