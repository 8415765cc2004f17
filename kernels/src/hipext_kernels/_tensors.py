"""Checks on arguments, and the layouts that kernels want."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32)

MaybeTensor = TypeVar("MaybeTensor", Tensor, Tensor | None)


def check_dtype(name: str, tensor: Tensor, dtypes: Sequence[torch.dtype]) -> None:
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")


def check_rank(name: str, tensor: Tensor, dimensions: str) -> None:
    """`dimensions` names them, with commas between."""
    if tensor.dim() != dimensions.count(",") + 1:
        raise ValueError(f"{name} must have the shape ({dimensions}), not {tuple(tensor.shape)}")


def check(
    name: str, tensor: Tensor | None, like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None
) -> None:
    """It must share the device of `like` and, unless another is named, its dtype."""
    if tensor is None:
        return
    check_dtype(name, tensor, (dtype or like.dtype,))
    if tensor.device != like.device:
        raise ValueError(f"{name} must be on {like.device} with the other tensors, not on {tensor.device}")
    if tensor.shape != tuple(shape):
        raise ValueError(f"{name} must have the shape {tuple(shape)}, not {tuple(tensor.shape)}")


def has_shape(tensor: Tensor | None, shape: tuple[int, ...]) -> bool:
    """True for an argument that was left out."""
    return tensor is None or tensor.shape == shape


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def as_rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(tensor.shape[:-1].numel(), tensor.shape[-1])


def autocast(tensor: MaybeTensor) -> MaybeTensor:
    """As torch casts the arguments of its own matrix products."""
    if not (is_dynamo_compiling() or torch._C._is_any_autocast_enabled()):  # The rest takes a microsecond.
        return tensor
    if tensor is None or tensor.dtype not in FLOATS or tensor.is_meta:
        return tensor
    kind = "cuda" if tensor.is_cuda else tensor.device.type
    if not torch.is_autocast_enabled(kind):
        return tensor
    return tensor.to(torch.get_autocast_dtype(kind))
