"""`softmax` and `layer_norm` over the last dimension, and the absolute maximum."""

from typing import Any

import torch
from torch import Tensor

from . import reference
from ._dispatch import Operator
from ._gpu import launchers
from ._tensors import FLOATS, as_rows, check, check_dtype
from .reference import _wide


def _check_rows(x: Tensor) -> None:
    check_dtype("x", x, FLOATS)
    if x.dim() == 0:
        raise ValueError("x must have at least one dimension")


def _softmax(x: Tensor) -> Tensor:
    _check_rows(x)
    return x.new_empty(x.shape)


def _softmax_backward(grad: Tensor, y: Tensor) -> Tensor:
    check("grad", grad, y, y.shape)
    return _softmax(y)


def _softmax_backward_reference(grad: Tensor, y: Tensor) -> Tensor:
    return y * (_wide(grad) - (_wide(grad) * y).sum(-1, keepdim=True))


_SOFTMAX = Operator(_softmax, reference.softmax)
_SOFTMAX_BACKWARD = Operator(_softmax_backward, _softmax_backward_reference)
_SOFTMAX.path("portable")(lambda y, x: launchers.softmax(x, y))
_SOFTMAX_BACKWARD.path("portable")(lambda out, grad, y: launchers.softmax_backward(grad, y, out))


@_SOFTMAX.gradient(lambda ctx, inputs, output: ctx.save_for_backward(output))
def _(ctx: Any, grad: Tensor) -> Any:
    return _SOFTMAX_BACKWARD(grad, *ctx.saved_tensors)


def softmax(x: Tensor) -> Tensor:
    """Over the last dimension."""
    y: Tensor = _SOFTMAX(x)
    return y


def _layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    """Also each row's mean and inverse deviation."""
    _check_rows(x)
    check("weight", weight, x, x.shape[-1:])
    check("bias", bias, x, x.shape[-1:])
    return x.new_empty(x.shape), x.new_empty((*x.shape[:-1], 2), dtype=torch.float32)


def _layer_norm_reference(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    mean = _wide(x).mean(-1, keepdim=True)
    variance = (x - mean).square().mean(-1, keepdim=True)
    return reference.layer_norm(x, weight, bias, eps), torch.cat([mean, (variance + eps).rsqrt()], -1)


def _layer_norm_backward(
    grad: Tensor, x: Tensor, weight: Tensor | None, moments: Tensor, parameters: bool
) -> tuple[Tensor, Tensor]:
    """The second holds the weight's and the bias's gradients, if `parameters` asks for them."""
    check("grad", grad, x, x.shape)
    check("moments", moments, x, (*x.shape[:-1], 2), torch.float32)
    return _layer_norm(x, weight, None, 0)[0], x.new_empty((2 * parameters, x.shape[-1]), dtype=torch.float32)


def _layer_norm_backward_reference(
    grad: Tensor, x: Tensor, weight: Tensor | None, moments: Tensor, parameters: bool
) -> tuple[Tensor, Tensor]:
    mean, inverse_deviation = moments.split(1, -1)
    normal, grad = (x - mean) * inverse_deviation, _wide(grad)
    scaled = grad if weight is None else grad * weight
    centred = scaled - scaled.mean(-1, keepdim=True) - normal * (scaled * normal).mean(-1, keepdim=True)
    sums = torch.stack([as_rows(grad * normal).sum(0), as_rows(grad).sum(0)])
    return centred * inverse_deviation, sums[: 2 * parameters]


_LAYER_NORM = Operator(_layer_norm, _layer_norm_reference)
_LAYER_NORM_BACKWARD = Operator(_layer_norm_backward, _layer_norm_backward_reference)


@_LAYER_NORM.path("portable")
def _(outputs: tuple[Tensor, Tensor], x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> None:
    launchers.layer_norm(x, weight, bias, eps, *outputs)


@_LAYER_NORM_BACKWARD.path("portable")
def _(
    outputs: tuple[Tensor, Tensor], grad: Tensor, x: Tensor, weight: Tensor | None, moments: Tensor, parameters: bool
) -> None:
    launchers.layer_norm_backward(grad, x, weight, moments, *outputs)


def _save_layer_norm(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(inputs[0], inputs[1], output[1])


@_LAYER_NORM.gradient(_save_layer_norm)
def _(ctx: Any, grad: Tensor | None, _moments: None) -> Any:
    if grad is None:
        return None, None, None, None
    wanted = ctx.needs_input_grad[1:3]
    grad_x, sums = _LAYER_NORM_BACKWARD(grad, *ctx.saved_tensors, any(wanted))
    return grad_x, *(sums[index].to(grad.dtype) if wanted[index] else None for index in (0, 1)), None


def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """Over the last dimension."""
    y: Tensor = _LAYER_NORM(x, weight, bias, eps)[0]
    return y


def _amax(x: Tensor) -> Tensor:
    check_dtype("x", x, FLOATS)
    if x.numel() == 0:
        raise ValueError("x has no elements, so it has no maximum")
    return x.new_empty(())


_AMAX = Operator(_amax, reference.amax)


@_AMAX.path("portable")
def _(out: Tensor, x: Tensor) -> None:
    launchers.amax(x, out)


@_AMAX.gradient(lambda ctx, inputs, output: ctx.save_for_backward(inputs[0], output))
def _(ctx: Any, grad: Tensor) -> Any:
    x, peak = ctx.saved_tensors
    ties = x.abs() == peak
    return (_wide(grad) / ties.sum()).to(x.dtype) * ties * x.sign()


def amax(x: Tensor) -> Tensor:
    """The largest absolute value in the whole tensor, or NaN if it holds one."""
    peak: Tensor = _AMAX(x)
    return peak
