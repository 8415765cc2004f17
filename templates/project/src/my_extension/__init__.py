from typing import Any

import torch
from torch import Tensor

from . import _hipext

__all__ = ["axpy"]

_hipext.load("_C")


@torch.library.register_fake("my_extension::axpy")
def _fake(a: float, x: Tensor, y: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def _save(ctx: Any, inputs: tuple[float, Tensor, Tensor], output: Tensor) -> None:
    ctx.a = inputs[0]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
    return None, ctx.a * grad, grad


torch.library.register_autograd("my_extension::axpy", _differentiate, setup_context=_save)


def axpy(a: float, x: Tensor, y: Tensor) -> Tensor:
    """`a * x + y`."""
    if x.is_cuda and not torch.compiler.is_compiling():
        _hipext.require_code("_C", x.device)
    out: Tensor = torch.ops.my_extension.axpy(a, x, y)
    return out
