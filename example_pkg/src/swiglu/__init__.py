"""A fused SwiGLU, `silu(gate) * up`, for CUDA, ROCm and the CPU."""

from typing import Any

import torch
from torch import Tensor

from . import _hipext

__all__ = ["backend", "reference", "swiglu"]

backend: str = _hipext.backend


def _fake_forward(gate: Tensor, up: Tensor) -> Tensor:
    return gate.new_empty(gate.shape)


def _fake_backward(grad: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    return gate.new_empty(gate.shape), gate.new_empty(gate.shape)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _differentiate(ctx: Any, grad: Tensor) -> Any:
    return torch.ops.swiglu.backward(grad, *ctx.saved_tensors)


def _register(extension: str, operator: str) -> None:
    _hipext.load(extension)
    torch.library.register_fake(operator, _fake_forward)
    torch.library.register_autograd(operator, _differentiate, setup_context=_save)


_register("_C", "swiglu::forward")
torch.library.register_fake("swiglu::backward", _fake_backward)
if "_fast" in _hipext.built:
    _register("_fast", "swiglu::fast_forward")


def swiglu(gate: Tensor, up: Tensor, *, approximate: bool = False) -> Tensor:
    """`approximate` allows an error of about 1e-3, where the GPU has a quicker way."""
    operator = torch.ops.swiglu.forward
    if gate.is_cuda and not torch.compiler.is_compiling():
        _hipext.require_code("_C", gate.device)
        if approximate and _hipext.has_code("_fast", gate.device):
            operator = torch.ops.swiglu.fast_forward
    out: Tensor = operator(gate, up)
    return out


def reference(gate: Tensor, up: Tensor) -> Tensor:
    return torch.nn.functional.silu(gate) * up
