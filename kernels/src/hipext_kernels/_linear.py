"""A matrix product with a bias and an activation."""

from typing import Any

import torch
from torch import Tensor

from . import reference
from ._dispatch import Operator, Sizes
from ._gpu import launchers
from ._tensors import FLOATS, as_rows, autocast, check, check_dtype, check_rank, has_shape, needs_gradient
from .reference import _ACTIVATIONS

_ACTIVATION_NUMBERS = {name: number for number, name in enumerate(_ACTIVATIONS)}


def _check_activation(activation: str | None) -> None:
    if activation not in _ACTIVATIONS:
        raise ValueError(f"activation must be one of {list(_ACTIVATIONS)}, not {activation!r}")


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    check_dtype("x", x, FLOATS)
    check_rank("weight", weight, "outputs, inputs")
    check("weight", weight, x, (weight.shape[0], *x.shape[-1:]))
    check("bias", bias, x, weight.shape[:1])
    _check_activation(activation)
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


def _sizes(x: Tensor, weight: Tensor, bias: Tensor | None, _activation: str | None) -> Sizes:
    *rows, depth = x.shape
    outputs, inputs = weight.shape
    if depth != inputs or not has_shape(bias, (outputs,)):
        return None
    return None, ((*rows, outputs),)


def _call_library(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None, y: Tensor) -> Tensor | None:
    if bias is None:
        torch.mm(as_rows(x), weight.T, out=as_rows(y))
    elif activation == "relu":
        torch._addmm_activation(bias, as_rows(x), weight.T, out=as_rows(y))
        return None
    else:
        torch.addmm(bias, as_rows(x), weight.T, out=as_rows(y))
    return _ACTIVATIONS[activation](y)


def _launch(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None, y: Tensor) -> None:
    launchers.linear(as_rows(x), weight, bias, _ACTIVATION_NUMBERS[activation], y)


LINEAR = Operator(_linear, _sizes, reference.linear)
# On AMD, torch's library is hipBLASLt, which has no kernels for GPUs without matrix cores.
LINEAR.add_path("library", _call_library, runs_on=lambda gpu: True, preferred=lambda gpu, *_: gpu.has_matrix_cores)
LINEAR.add_path("portable", _launch)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.activation = inputs[3]


def _through_activation(activation: str, grad: Tensor, product: Tensor) -> Any:
    if activation == "relu":
        return torch.ops.aten.threshold_backward(grad, product, 0)
    if activation == "silu":
        return torch.ops.aten.silu_backward(grad, product)
    return torch.ops.aten.gelu_backward(grad, product, approximate="tanh" if activation == "gelu_tanh" else "none")


def _gradient(ctx: Any, grad: Tensor) -> Any:
    x, weight, bias = ctx.saved_tensors
    wanted = ctx.needs_input_grad
    if ctx.activation:
        grad = _through_activation(ctx.activation, grad, LINEAR.call(x, weight, bias, None))
    return (
        LINEAR.call(grad, weight.T, None, None) if wanted[0] else None,
        LINEAR.call(as_rows(grad).T, as_rows(x).T, None, None) if wanted[1] else None,
        as_rows(grad).sum(0) if wanted[2] else None,
        None,
    )


LINEAR.register_gradient(_save, _gradient)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None) -> Tensor:
    """`activation(x @ weight.T + bias)`, with `relu`, `gelu`, `gelu_tanh`, `silu` or none."""
    tensors = autocast(x), autocast(weight), autocast(bias)
    _check_activation(activation)
    if needs_gradient(*tensors):
        # Unfused, autograd keeps the product and need not compute it again.
        return _ACTIVATIONS[activation](LINEAR.call(*tensors, None))
    y: Tensor = LINEAR.call(*tensors, activation)
    return y
