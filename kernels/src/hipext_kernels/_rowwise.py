"""`softmax` and `layer_norm` over the last dimension, and the absolute maximum."""

from typing import Any

import torch
from torch import Tensor

from . import reference
from ._dispatch import Operator, Sizes
from ._gpu import launchers
from ._tensors import FLOATS, as_rows, check, check_dtype, has_shape
from .reference import _wide


def _check_rows(x: Tensor) -> None:
    check_dtype("x", x, FLOATS)
    if x.dim() == 0:
        raise ValueError("x must have at least one dimension")


def _softmax(x: Tensor) -> Tensor:
    _check_rows(x)
    return x.new_empty(x.shape)


def _softmax_sizes(x: Tensor) -> Sizes:
    shape = x.shape
    return (None, (shape,)) if shape else None


def _softmax_backward(grad: Tensor, y: Tensor) -> Tensor:
    check("grad", grad, y, y.shape)
    return _softmax(y)


def _softmax_backward_sizes(grad: Tensor, y: Tensor) -> Sizes:
    return _softmax_sizes(y) if grad.shape == y.shape else None


def _softmax_backward_reference(grad: Tensor, y: Tensor) -> Tensor:
    return y * (_wide(grad) - (_wide(grad) * y).sum(-1, keepdim=True))


_SOFTMAX = Operator(_softmax, _softmax_sizes, reference.softmax)
_SOFTMAX_BACKWARD = Operator(_softmax_backward, _softmax_backward_sizes, _softmax_backward_reference)
_SOFTMAX.add_path("portable", "softmax")
_SOFTMAX_BACKWARD.add_path("portable", "softmax_backward")


def _save_softmax(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
    ctx.save_for_backward(output)


def _softmax_gradient(ctx: Any, grad: Tensor) -> Any:
    return _SOFTMAX_BACKWARD.call(grad, *ctx.saved_tensors)


_SOFTMAX.register_gradient(_save_softmax, _softmax_gradient)


def softmax(x: Tensor) -> Tensor:
    """Over the last dimension."""
    y: Tensor = _SOFTMAX.call(x)
    return y


def _layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    """Also each row's mean and inverse deviation."""
    _check_rows(x)
    check("weight", weight, x, x.shape[-1:])
    check("bias", bias, x, x.shape[-1:])
    return x.new_empty(x.shape), x.new_empty((*x.shape[:-1], 2), dtype=torch.float32)


def _layer_norm_sizes(x: Tensor, weight: Tensor | None, bias: Tensor | None, _eps: float) -> Sizes:
    *rows, width = shape = x.shape
    if not (has_shape(weight, (width,)) and has_shape(bias, (width,))):
        return None
    return None, (shape, (*rows, 2))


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
    grad_x, _ = _layer_norm(x, weight, None, 0)
    return grad_x, x.new_empty((2 if parameters else 0, x.shape[-1]), dtype=torch.float32)


def _layer_norm_backward_sizes(
    grad: Tensor, x: Tensor, weight: Tensor | None, moments: Tensor, parameters: bool
) -> Sizes:
    *rows, width = shape = x.shape
    if not (grad.shape == shape and has_shape(weight, (width,)) and moments.shape == (*rows, 2)):
        return None
    return None, (shape, (2 if parameters else 0, width))


def _layer_norm_backward_reference(
    grad: Tensor, x: Tensor, weight: Tensor | None, moments: Tensor, parameters: bool
) -> tuple[Tensor, Tensor]:
    mean, inverse_deviation = moments.split(1, -1)
    normal, grad = (x - mean) * inverse_deviation, _wide(grad)
    scaled = grad if weight is None else grad * weight
    centred = scaled - scaled.mean(-1, keepdim=True) - normal * (scaled * normal).mean(-1, keepdim=True)
    sums = torch.stack([as_rows(grad * normal).sum(0), as_rows(grad).sum(0)])
    return centred * inverse_deviation, sums if parameters else sums[:0]


def _launch_layer_norm_backward(
    grad: Tensor, x: Tensor, weight: Tensor | None, moments: Tensor, _parameters: bool, *outputs: Tensor
) -> None:
    launchers.layer_norm_backward(grad, x, weight, moments, *outputs)


_LAYER_NORM = Operator(_layer_norm, _layer_norm_sizes, _layer_norm_reference)
_LAYER_NORM_BACKWARD = Operator(_layer_norm_backward, _layer_norm_backward_sizes, _layer_norm_backward_reference)
_LAYER_NORM.add_path("portable", "layer_norm")
_LAYER_NORM_BACKWARD.add_path("portable", _launch_layer_norm_backward)


def _save_layer_norm(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight = inputs[:2]
    moments = output[1]
    ctx.mark_non_differentiable(moments)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(x, weight, moments)


def _layer_norm_gradient(ctx: Any, grad: Tensor | None, _moments: None) -> Any:
    if grad is None:
        return None, None, None, None
    wants_weight, wants_bias = ctx.needs_input_grad[1:3]
    grad_x, sums = _LAYER_NORM_BACKWARD.call(grad, *ctx.saved_tensors, wants_weight or wants_bias)
    grad_weight = sums[0].to(grad.dtype) if wants_weight else None
    grad_bias = sums[1].to(grad.dtype) if wants_bias else None
    return grad_x, grad_weight, grad_bias, None


_LAYER_NORM.register_gradient(_save_layer_norm, _layer_norm_gradient)


def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """Over the last dimension."""
    y: Tensor = _LAYER_NORM.call(x, weight, bias, eps)[0]
    return y


def _amax(x: Tensor) -> Tensor:
    check_dtype("x", x, FLOATS)
    if x.numel() == 0:
        raise ValueError("x has no elements, so it has no maximum")
    return x.new_empty(())


def _amax_sizes(x: Tensor) -> Sizes:
    return (None, ((),)) if x.numel() else None


_AMAX = Operator(_amax, _amax_sizes, reference.amax)
_AMAX.add_path("portable", "amax")


def _save_amax(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], output)


def _amax_gradient(ctx: Any, grad: Tensor) -> Any:
    x, maximum = ctx.saved_tensors
    ties = x.abs() == maximum
    return (_wide(grad) / ties.sum()).to(x.dtype) * ties * x.sign()


_AMAX.register_gradient(_save_amax, _amax_gradient)


def amax(x: Tensor) -> Tensor:
    """The largest absolute value in the whole tensor, or NaN if it holds one."""
    maximum: Tensor = _AMAX.call(x)
    return maximum
