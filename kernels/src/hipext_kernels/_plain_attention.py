"""A shortcut for a plain batch without ALiBi, which is what most models call in every layer.

A small training step is bound by the host, and torch's own attention runs no Python at all. So this finds the
operators' plans by keys that are quicker to make than their signatures, and gives autograd only the tensors it needs.
"""

from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _get_deterministic_algorithms

from ._attention import BACKWARD, DECODING_ROWS, FORWARD
from ._attention_arguments import MAX_LENGTH, settings_of
from ._dispatch import is_transformed, quick_apply


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, seed: Tensor | None, call: tuple[Any, ...]) -> Any:
        plan, options, deterministic, dropout_p, q_layout, _, lse_layout = ctx.call = call
        out, lse = plan.allocate(*q_layout), plan.allocate(*lse_layout)
        FORWARD.launch(plan, (q, k, v, *options, deterministic, dropout_p, seed, None, out, lse))
        # In the operator's order, since a checkpoint may take one way forwards and recompute by the other.
        ctx.save_for_backward(q, k, v, seed, out, lse)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        q, k, v, seed, out, lse = ctx.saved_tensors
        forward_plan, options, deterministic, dropout_p, q_layout, k_layout, _ = ctx.call
        deterministic = deterministic or _get_deterministic_algorithms()
        arguments = q, k, v, *options, deterministic, out, lse, grad, dropout_p, seed
        plan = None
        if type(grad) is Tensor and not (is_transformed() or is_grad_enabled()):
            # The forward pass has checked what it saved, and autograd has checked `grad`.
            key = forward_plan, deterministic
            plan = BACKWARD.plan_for(key, arguments)
        if plan is None:
            return *BACKWARD.call(*arguments), None, None
        grad_q, grad_k, grad_v = plan.allocate(*q_layout), plan.allocate(*k_layout), plan.allocate(*k_layout)
        BACKWARD.launch(plan, (*arguments, grad_q, grad_k, grad_v))
        return grad_q, grad_k, grad_v, None, None


_run_with_gradient = quick_apply(_Attention)


def attend_plainly(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None,
    causal: bool,
    window_size: tuple[int, int],
    softcap: float,
    deterministic: bool,
    dropout_p: float,
    seed: Tensor | None,
) -> Any:
    """The first output of the operator `attention`, or None if the call must go through the operator."""
    if is_transformed() or not type(q) is type(k) is type(v) is Tensor:
        return None
    try:
        batch, queries, heads, size = q.shape
        k_batch, keys, k_heads, k_size = k_shape = k.shape
    except ValueError:
        return None
    rows, dtype = queries * heads, q.dtype
    lengths_fit = 0 < batch == k_batch and 0 < rows <= MAX_LENGTH and 0 < keys <= MAX_LENGTH
    if not lengths_fit or v.shape != k_shape or size % 8:
        return None

    before, after, scale, softcap = settings_of(size, scale, causal, window_size, softcap)
    options = None, None, None, 0, 0, before, after, scale, softcap
    sizes = heads, size, k_heads, k_size, rows > DECODING_ROWS * k_heads
    tensors = dtype, k.dtype, v.dtype, q.device, k.device, v.device
    key = sizes, tensors, before, after, scale, softcap, deterministic, dropout_p
    plan = FORWARD.plan_for(key, (q, k, v, *options, deterministic, dropout_p, seed, None))
    if plan is None:
        return None

    q_layout = (batch, queries, heads, size), (rows * size, heads * size, size, 1), dtype
    if is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad):
        k_layout = (batch, keys, k_heads, size), (keys * k_heads * size, k_heads * size, size, 1), dtype
        lse_layout = (batch, heads, queries), (rows, queries, 1), torch.float32
        call = plan, options, deterministic, dropout_p, q_layout, k_layout, lse_layout
        return _run_with_gradient(q, k, v, seed, call)
    out = plan.allocate(*q_layout)
    FORWARD.launch(plan, (q, k, v, *options, deterministic, dropout_p, seed, None, out, None))
    return out
