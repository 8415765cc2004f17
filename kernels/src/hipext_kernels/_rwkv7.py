"""RWKV-7's state recurrence."""

from typing import Any

import torch
from torch import Tensor

from . import _gpu, reference
from ._dispatch import Operator, Sizes
from ._gpu import Gpu
from ._tensors import FLOATS, HALVES, check, check_dtype, check_rank, has_shape
from .reference import _log_decay, _outer, _rwkv7_step, _times, _wide

_HEAD = 64
_CHUNK = 16  # The steps that `chunked` takes together. Fewer would leave most of its tiles empty.


def _rwkv7(
    r: Tensor, w: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor, state: Tensor | None
) -> tuple[Tensor, Tensor]:
    check_dtype("r", r, FLOATS)
    check_rank("r", r, "batch, time, heads, 64")
    for name, tensor in zip("rwkvab", (r, w, k, v, a, b), strict=True):
        check(name, tensor, r, (*r.shape[:3], _HEAD))
    shape = (r.shape[0], r.shape[2], _HEAD, _HEAD)
    check("state", state, r, shape, torch.float32)
    return r.new_empty(r.shape), r.new_empty(shape, dtype=torch.float32)


def _rwkv7_backward(
    r: Tensor,
    w: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    state: Tensor | None,
    grad_y: Tensor,
    grad_final: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    y, final_state = _rwkv7(r, w, k, v, a, b, state)
    check("grad_y", grad_y, y, y.shape)
    check("grad_final", grad_final, final_state, final_state.shape)
    like = torch.empty_like
    return y, like(y), like(y), like(y), like(y), like(y), final_state


def _sizes(r: Tensor, w: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor, state: Tensor | None) -> Sizes:
    batch, time, heads, size = shape = r.shape
    state_shape = batch, heads, _HEAD, _HEAD
    if not (shape == w.shape == k.shape == v.shape == a.shape == b.shape and has_shape(state, state_shape)):
        return None
    return (size, time >= _CHUNK), (shape, state_shape)


def _backward_sizes(*arguments: Any) -> Sizes:
    *inputs, grad_y, grad_final = arguments
    if (of_forward := _sizes(*inputs)) is None:
        return None
    sizes, (shape, state_shape) = of_forward
    if grad_y.shape != shape or not has_shape(grad_final, state_shape):
        return None
    return sizes, (*6 * [shape], state_shape)


def _backward_reference(*arguments: Any) -> tuple[Tensor, ...]:
    *inputs, state, grad_y, grad_final = arguments
    r, w, k, v, a, b = (_wide(x).transpose(0, 1) for x in inputs)
    zeros = r.new_zeros(*r.shape[1:], _HEAD)
    states = [zeros if state is None else state]
    grad = zeros if grad_final is None else grad_final
    for step in zip(w, k, v, a, b, strict=True):
        states.append(_rwkv7_step(states[-1], *step))
    gradients = [torch.empty_like(r) for _ in inputs]
    dr, dw, dk, dv, da, db = gradients
    for t in reversed(range(len(r))):
        before, dy, decay = states[t], grad_y[:, t], _log_decay(w[t]).exp()
        grad = grad + _outer(dy, r[t])
        du = _times(grad, b[t])
        dr[t], dk[t], dv[t] = _times(states[t + 1].mT, dy), _times(grad.mT, v[t]), _times(grad, k[t])
        da[t], db[t] = _times(before.mT, du), _times(grad.mT, _times(before, a[t]))
        dw[t] = (grad * before).sum(-2) * decay * _log_decay(w[t]) * (-w[t]).sigmoid()
        grad = grad * decay.unsqueeze(-2) + _outer(du, a[t])
    return *(gradient.transpose(0, 1) for gradient in gradients), grad


_FORWARD = Operator(_rwkv7, _sizes, reference.rwkv7)
_BACKWARD = Operator(_rwkv7_backward, _backward_sizes, _backward_reference)


def _has_16_bits(r: Tensor, *_: object) -> bool:
    return r.dtype in HALVES


def _fits_shared_memory(r: Tensor, *_: object) -> bool:
    """fp16 is computed in two bf16 parts, and the backward pass then needs more than 64 KB."""
    gpu = _gpu.gpu_of(r.device)
    return r.dtype == torch.bfloat16 or (r.dtype == torch.float16 and gpu is not None and gpu.has_large_shared_memory)


def _fills_a_chunk(gpu: Gpu, r: Tensor, *_: object) -> bool:
    return gpu.has_matrix_cores_for(torch.bfloat16) and r.shape[1] >= _CHUNK


_FORWARD.add_path("chunked", "rwkv7_chunked", accepts=_has_16_bits, preferred=_fills_a_chunk)
_FORWARD.add_path("portable", "rwkv7_recurrent")
_BACKWARD.add_path("chunked", "rwkv7_chunked_backward", accepts=_fits_shared_memory, preferred=_fills_a_chunk)
_BACKWARD.add_path("portable", "rwkv7_recurrent_backward")


def _save(ctx: Any, inputs: tuple[Tensor | None, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs)


def _gradient(ctx: Any, grad_y: Tensor | None, grad_final: Tensor | None) -> Any:
    inputs = ctx.saved_tensors
    r, state = inputs[0], inputs[-1]
    if grad_y is None:
        grad_y = torch.zeros_like(r)
    *gradients, grad_state = _BACKWARD.call(*inputs, grad_y, grad_final)
    return *gradients, None if state is None else grad_state


_FORWARD.register_gradient(_save, _gradient)


def rwkv7(
    r: Tensor, w: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`S ← S·(diag(decay) + a·bᵀ) + v·kᵀ` and `y = S·r`, with `decay = exp(-exp(-1/2)·sigmoid(w))`.

    The inputs are (batch, time, heads, 64). Returns y and the final S, which is float32 and (batch, heads, 64, 64).
    """
    if state is not None and state.dtype in FLOATS:
        state = state.float()
    result: tuple[Tensor, Tensor] = _FORWARD.call(r, w, k, v, a, b, state)
    return result
