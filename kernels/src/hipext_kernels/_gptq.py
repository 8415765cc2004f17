"""4-bit GPTQ weights, as checkpoints store them."""

import math
from bisect import bisect_left
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import _gpu, reference
from ._dispatch import Operator, Sizes
from ._gpu import Gpu, launchers
from ._linear import LINEAR
from ._tensors import HALVES, as_rows, autocast, check, check_dtype, check_rank, has_shape
from .reference import _ZERO_OFFSETS, _group_size

# Beyond so many rows of x, it pays to dequantize once and make a plain product.
_MAX_PREFILL_ROWS = 512
_MAX_HOPPER_ROWS = 256
_MAX_TENSOR_CORE_ROWS = 128
_MAX_MATRIX_CORE_ROWS = 64
_MAX_PLAIN_ROWS = 16
# Without matrix cores, a tile of 16 rows pays only when most of them are there.
_MIN_ROWS_OF_A_PLAIN_TILE = 9
# Up to one tile of rows, the kernels are bound by memory, and wgmma gains nothing.
_MIN_HOPPER_ROWS = 17
# A block of the kernel for prefill takes 128 rows and 256 columns. It pays if over half of those rows are there, and
# the blocks keep this share of the multiprocessors busy.
_MIN_PREFILL_ROWS = 65
_MIN_PREFILL_OCCUPANCY = 0.7

# What the kernels can take. A grid's y counts rows of x, and offsets within a matrix have 32 bits.
_MAX_GRID_ROWS = 2**16 - 1
_MAX_TENSOR_CORE_EXTENT = 2**20 - 1
_MAX_TILE_EXTENT = 2**24 - 1

# The choice of a path changes only after one of these numbers of rows.
_ROW_LIMITS = (_MAX_PLAIN_ROWS, *range(32, _MAX_PREFILL_ROWS + 1, 32), _MAX_GRID_ROWS)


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


def _dequantize_sizes(qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor | None, _format: str) -> Sizes:
    word_rows, width = qweight.shape
    if not has_shape(g_idx, (8 * word_rows,)):
        return None
    return (word_rows, width, qzeros.shape, scales.shape), ((8 * word_rows, width),)


def _launch_dequantize(
    qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor | None, checkpoint_format: str, weight: Tensor
) -> None:
    launchers.gptq_dequantize(qweight, qzeros, scales, g_idx, _ZERO_OFFSETS[checkpoint_format], weight)


_DEQUANTIZE = Operator(_gptq_dequantize, _dequantize_sizes, reference.gptq_dequantize)
_DEQUANTIZE.add_path("portable", _launch_dequantize)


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


def _gemm_sizes(
    x: Tensor, qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor | None, bias: Tensor | None, _format: str
) -> Sizes:
    *rows, depth = x.shape
    word_rows, width = qweight.shape
    if (g_idx is not None and g_idx.shape != (depth,)) or (bias is not None and bias.shape != (width,)):
        return None
    row_class = bisect_left(_ROW_LIMITS, math.prod(rows))
    return (row_class, depth, word_rows, width, qzeros.shape, scales.shape), ((*rows, width),)


def _height(x: Tensor) -> int:
    return x.shape[:-1].numel()


def _is_hopper(gpu: Gpu) -> bool:
    return gpu.has_hopper_code


def _has_tensor_cores(gpu: Gpu) -> bool:
    return "_tensor_core" in gpu.extensions


def _fits_a_grid(x: Tensor, *_: object) -> bool:
    return _height(x) <= _MAX_GRID_ROWS


def _fits_tensor_cores(
    x: Tensor, qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor | None, *_: object
) -> bool:
    depth, width = x.shape[-1], qweight.shape[1]
    has_whole_rounds_and_strips = depth % 128 == 0 and width % 32 == 0
    is_small_enough = max(depth, width) <= _MAX_TENSOR_CORE_EXTENT and _fits_a_grid(x)
    return g_idx is None and has_whole_rounds_and_strips and is_small_enough


def _has_few_rows(gpu: Gpu, x: Tensor, *_: object) -> bool:
    return _height(x) <= _MAX_TENSOR_CORE_ROWS


def _fills_warpgroups(gpu: Gpu, x: Tensor, qweight: Tensor, *_: object) -> bool:
    """A warpgroup takes 128 columns for 32 rows. A matrix that gives half of the GPU no work is too narrow for that."""
    warpgroups = math.ceil(_height(x) / 32) * qweight.shape[1] // 128
    return _MIN_HOPPER_ROWS <= _height(x) <= _MAX_HOPPER_ROWS and 2 * warpgroups > gpu.multiprocessors


def _fills_prefill_blocks(gpu: Gpu, x: Tensor, qweight: Tensor, *_: object) -> bool:
    height = _height(x)
    if not _MIN_PREFILL_ROWS <= height <= _MAX_PREFILL_ROWS:
        return False
    waves = math.ceil(height / 128) * math.ceil(qweight.shape[1] / 256) / gpu.multiprocessors
    return waves >= _MIN_PREFILL_OCCUPANCY * math.ceil(waves)


def _launch_tensor_core(with_warpgroups: bool, *arguments: Any) -> None:
    x, qweight, qzeros, scales, _g_idx, bias, checkpoint_format, y = arguments
    launchers.gptq_tensor_core(x, qweight, qzeros, scales, bias, _ZERO_OFFSETS[checkpoint_format], with_warpgroups, y)


def _launch_prefill(*arguments: Any) -> None:
    x, qweight, qzeros, scales, _g_idx, bias, checkpoint_format, y = arguments
    launchers.gptq_prefill(x, qweight, qzeros, scales, bias, _ZERO_OFFSETS[checkpoint_format], y)


def _fits_tiles(qweight: Tensor, g_idx: Tensor | None) -> bool:
    depth, width = 8 * qweight.shape[0], qweight.shape[1]
    return g_idx is None and depth % 32 == 0 and max(depth, width) <= _MAX_TILE_EXTENT


def _beats_dequantizing(
    gpu: Gpu, x: Tensor, qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor | None, *_: object
) -> bool:
    on_matrix_cores = gpu.has_matrix_cores_for(x.dtype) and _fits_tiles(qweight, g_idx)
    return _height(x) <= (_MAX_MATRIX_CORE_ROWS if on_matrix_cores else _MAX_PLAIN_ROWS)


def _launch_portable(*arguments: Any) -> None:
    x, qweight, qzeros, scales, g_idx, bias, checkpoint_format, y = arguments
    zero_offset, gpu = _ZERO_OFFSETS[checkpoint_format], _gpu.gpu_of(x.device)
    tiles_pay = (gpu and gpu.has_matrix_cores_for(x.dtype)) or _height(x) >= _MIN_ROWS_OF_A_PLAIN_TILE
    if tiles_pay and _fits_tiles(qweight, g_idx):
        launchers.gptq_gemm_on_tiles(x, qweight, qzeros, scales, bias, zero_offset, y)
    else:
        launchers.gptq_gemm(x, qweight, qzeros, scales, g_idx, bias, zero_offset, y)


def _dequantize_and_multiply(*arguments: Any) -> Any:
    x, qweight, qzeros, scales, g_idx, bias, checkpoint_format, _y = arguments
    weight = _DEQUANTIZE.call(qweight, qzeros, scales, g_idx, checkpoint_format)
    return LINEAR.call(x, weight.T, bias, None)


_GEMM = Operator(_gptq_gemm, _gemm_sizes, reference.gptq_gemm)
_GEMM.add_path("hopper", _launch_prefill, _is_hopper, _fits_tensor_cores, _fills_prefill_blocks)
_GEMM.add_path("hopper", partial(_launch_tensor_core, True), _is_hopper, _fits_tensor_cores, _fills_warpgroups)
_GEMM.add_path("tensor_core", partial(_launch_tensor_core, False), _has_tensor_cores, _fits_tensor_cores, _has_few_rows)
_GEMM.add_path("portable", _launch_portable, accepts=_fits_a_grid, preferred=_beats_dequantizing)
_GEMM.add_path("dequantize", _dequantize_and_multiply)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _x, qweight, qzeros, scales, g_idx, _bias, ctx.checkpoint_format = inputs
    ctx.save_for_backward(qweight, qzeros, scales, g_idx)


def _gradient(ctx: Any, grad: Tensor) -> Any:
    grad_x = None
    if ctx.needs_input_grad[0]:
        grad_x = LINEAR.call(grad, _DEQUANTIZE.call(*ctx.saved_tensors, ctx.checkpoint_format), None, None)
    grad_bias = as_rows(grad).sum(0) if ctx.needs_input_grad[5] else None
    return grad_x, None, None, None, None, grad_bias, None


_GEMM.register_gradient(_save, _gradient)


def _frozen(scales: Tensor) -> Tensor:
    if scales.requires_grad and torch.is_grad_enabled():
        raise ValueError("scales get no gradient, so they must not require one")
    return scales


def gptq_dequantize(
    qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor | None = None, checkpoint_format: str = "gptq"
) -> Tensor:
    """The weights as (inputs, outputs), in the dtype of `scales`."""
    weight: Tensor = _DEQUANTIZE.call(qweight, qzeros, _frozen(scales), g_idx, checkpoint_format)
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
    y: Tensor = _GEMM.call(x, qweight, qzeros, _frozen(scales), g_idx, bias, checkpoint_format)
    return y
