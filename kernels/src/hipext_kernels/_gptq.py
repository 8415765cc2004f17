"""4-bit GPTQ weights, as checkpoints store them."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import _gpu, reference
from ._dispatch import Operator
from ._gpu import Gpu, launchers
from ._linear import _LINEAR
from ._tensors import HALVES, as_rows, autocast, check, check_dtype, check_rank
from .reference import _ZERO_OFFSETS, _group_size

# Beyond so many rows of x, it pays to dequantize once and make a plain product.
_MOST_HOPPER_ROWS = 256
_MOST_TENSOR_CORE_ROWS = 128
_MOST_MATRIX_CORE_ROWS = 64
_MOST_PLAIN_ROWS = 16
# Without matrix cores, a tile of 16 rows pays only when most of them are there.
_FEWEST_ROWS_OF_A_PLAIN_TILE = 9


def check_weights(
    qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor | None, checkpoint_format: str
) -> None:
    check_dtype("qweight", qweight, (torch.int32,))
    check_dtype("scales", scales, HALVES)
    check_rank("qweight", qweight, "inputs / 8, outputs")
    check_rank("scales", scales, "groups, outputs")
    depth, width, groups = 8 * qweight.shape[0], qweight.shape[1], scales.shape[0]
    if width % 8 or 0 in (depth, width, groups):
        raise ValueError(f"there must be inputs, groups and a multiple of 8 outputs, not {depth}, {groups} and {width}")
    check("scales", scales, qweight, (groups, width), scales.dtype)
    check("qzeros", qzeros, qweight, (groups, width // 8))
    check("g_idx", g_idx, qweight, (depth,))
    if g_idx is None:
        _group_size(depth, groups)
    if checkpoint_format not in _ZERO_OFFSETS:
        raise ValueError(f"checkpoint_format must be one of {list(_ZERO_OFFSETS)}, not {checkpoint_format!r}")


def _gptq_dequantize(
    qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor | None, checkpoint_format: str
) -> Tensor:
    check_weights(qweight, qzeros, scales, g_idx, checkpoint_format)
    return scales.new_empty((8 * qweight.shape[0], qweight.shape[1]))


_DEQUANTIZE = Operator(_gptq_dequantize, reference.gptq_dequantize)


@_DEQUANTIZE.path("portable")
def _(weight: Tensor, qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor | None, form: str) -> None:
    launchers.gptq_dequantize(qweight, qzeros, scales, g_idx, _ZERO_OFFSETS[form], weight)


def _gptq_gemm(
    x: Tensor,
    qweight: Tensor,
    qzeros: Tensor,
    scales: Tensor,
    g_idx: Tensor | None,
    bias: Tensor | None,
    checkpoint_format: str,
) -> Tensor:
    check_dtype("x", x, HALVES)
    check_weights(qweight, qzeros, scales, g_idx, checkpoint_format)
    check("x", x, qweight, (*x.shape[:-1], 8 * qweight.shape[0]), x.dtype)
    check("scales", scales, x, scales.shape)
    check("bias", bias, x, qweight.shape[1:])
    return x.new_empty((*x.shape[:-1], qweight.shape[1]))


_GEMM = Operator(_gptq_gemm, reference.gptq_gemm)


def _height(x: Tensor) -> int:
    return x.shape[:-1].numel()


def _fits_a_grid(x: Tensor, *_: object) -> bool:
    return _height(x) < 2**16


def _fits_tensor_cores(
    x: Tensor, qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor | None, *_: object
) -> bool:
    depth, width = x.shape[-1], qweight.shape[1]
    return g_idx is None and depth % 128 == 0 and width % 32 == 0 and max(depth, width) < 2**20 and _fits_a_grid(x)


def _has_few_rows(gpu: Gpu, x: Tensor, *_: object) -> bool:
    return _height(x) <= _MOST_TENSOR_CORE_ROWS


def _fills_warp_groups(gpu: Gpu, x: Tensor, qweight: Tensor, *_: object) -> bool:
    """Four warps take 128 columns together, so a narrow matrix would leave most of the GPU idle."""
    tasks = -(-_height(x) // 32) * qweight.shape[1] // 128
    return 16 < _height(x) <= _MOST_HOPPER_ROWS and 2 * tasks > gpu.multiprocessors


def _on_tensor_cores(hopper: bool, y: Tensor, x: Tensor, *arguments: Any) -> None:
    qweight, qzeros, scales, _, bias, form = arguments
    launchers.gptq_tensor_core(x, qweight, qzeros, scales, bias, _ZERO_OFFSETS[form], hopper, y)


_GEMM.path("hopper", lambda gpu: gpu.has_hopper_code, _fits_tensor_cores, _fills_warp_groups)(
    partial(_on_tensor_cores, True)
)
_GEMM.path("tensor_core", lambda gpu: "_tensor_core" in gpu.extensions, _fits_tensor_cores, _has_few_rows)(
    partial(_on_tensor_cores, False)
)


def _fits_tiles(qweight: Tensor, g_idx: Tensor | None) -> bool:
    words, width = qweight.shape
    return g_idx is None and words % 4 == 0 and max(8 * words, width) < 2**24


def _beats_dequantizing(
    gpu: Gpu, x: Tensor, qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor | None, *_: object
) -> bool:
    on_matrix_cores = gpu.has_matrix_cores_for(x.dtype) and _fits_tiles(qweight, g_idx)
    return _height(x) <= (_MOST_MATRIX_CORE_ROWS if on_matrix_cores else _MOST_PLAIN_ROWS)


@_GEMM.path("portable", accepts=_fits_a_grid, preferred=_beats_dequantizing)
def _(
    y: Tensor,
    x: Tensor,
    qweight: Tensor,
    qzeros: Tensor,
    scales: Tensor,
    g_idx: Tensor | None,
    bias: Tensor | None,
    form: str,
) -> None:
    gpu = _gpu.gpu_of(x.device)
    tiles_pay = (gpu and gpu.has_matrix_cores_for(x.dtype)) or _height(x) >= _FEWEST_ROWS_OF_A_PLAIN_TILE
    if tiles_pay and _fits_tiles(qweight, g_idx):
        launchers.gptq_gemm_on_tiles(x, qweight, qzeros, scales, bias, _ZERO_OFFSETS[form], y)
    else:
        launchers.gptq_gemm(x, qweight, qzeros, scales, g_idx, bias, _ZERO_OFFSETS[form], y)


@_GEMM.path("dequantize")
def _(
    y: Tensor,
    x: Tensor,
    qweight: Tensor,
    qzeros: Tensor,
    scales: Tensor,
    g_idx: Tensor | None,
    bias: Tensor | None,
    form: str,
) -> Any:
    return _LINEAR(x, _DEQUANTIZE(qweight, qzeros, scales, g_idx, form).T, bias, None)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:5])
    ctx.checkpoint_format = inputs[6]


@_GEMM.gradient(_save)
def _(ctx: Any, grad: Tensor) -> Any:
    grad_x = None
    if ctx.needs_input_grad[0]:
        grad_x = _LINEAR(grad, _DEQUANTIZE(*ctx.saved_tensors, ctx.checkpoint_format), None, None)
    return grad_x, None, None, None, None, as_rows(grad).sum(0) if ctx.needs_input_grad[5] else None, None


def _frozen(scales: Tensor) -> Tensor:
    if scales.requires_grad and torch.is_grad_enabled():
        raise ValueError("scales get no gradient, so they must not require one")
    return scales


def gptq_dequantize(
    qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor | None = None, checkpoint_format: str = "gptq"
) -> Tensor:
    """The weights as (inputs, outputs), in the dtype of `scales`."""
    weight: Tensor = _DEQUANTIZE(qweight, qzeros, _frozen(scales), g_idx, checkpoint_format)
    return weight


def gptq_gemm(
    x: Tensor,
    qweight: Tensor,
    qzeros: Tensor,
    scales: Tensor,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    checkpoint_format: str = "gptq",
) -> Tensor:
    """`x @ weights + bias`. Leave `g_idx` out when the groups lie in order: the quickest path needs that."""
    x = autocast(x)
    dtype = x.dtype
    # Checkpoints hold fp16, whatever the model runs in.
    if scales.dtype != dtype and dtype in HALVES:
        scales = scales.to(dtype)
    if bias is not None and bias.dtype != dtype and dtype in HALVES:
        bias = bias.to(dtype)
    y: Tensor = _GEMM(x, qweight, qzeros, _frozen(scales), g_idx, bias, checkpoint_format)
    return y
