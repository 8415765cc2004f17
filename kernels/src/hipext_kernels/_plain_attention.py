"""A shortcut for a plain batch without dropout or ALiBi, which is what most models call in every layer.

A small training step is bound by the host, and torch's own attention runs no Python at all. So this finds the
operators' plans by shorter signatures, and gives autograd only the three tensors that it needs.
"""

from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _get_deterministic_algorithms

from . import _gpu
from ._attention import BACKWARD, FORWARD, batch_sizes
from ._dispatch import forced_paths, is_transformed, quick_apply

_NO_PACKING_OR_SLOPES = None, None, None, 0, 0
_NO_DROPOUT = 0.0, None


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, planned: tuple[Any, ...]) -> Any:
        plan, shapes, options = ctx.planned = planned
        out, lse = FORWARD.run(plan, shapes, (q, k, v, *options, *_NO_DROPOUT, None))
        ctx.save_for_backward(q, k, v, out, lse)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        q, k, v, out, lse = ctx.saved_tensors
        forward_plan, _, options = ctx.planned
        if _get_deterministic_algorithms():
            return *BACKWARD.call(q, k, v, *options[:-1], True, out, lse, grad, *_NO_DROPOUT), None
        arguments = q, k, v, *options, out, lse, grad, *_NO_DROPOUT
        if is_transformed() or is_grad_enabled() or type(grad) is not Tensor:
            return *BACKWARD.call(*arguments), None
        # The forward pass has checked what it saved, and autograd has checked `grad`.
        signature = forward_plan, forced_paths[-1]
        plan = BACKWARD.plan_for(signature)
        if plan is None:
            return *BACKWARD.call_and_keep_plan(signature, arguments), None
        k_shape = k.shape
        return *BACKWARD.run(plan, (q.shape, k_shape, k_shape), arguments), None


_run_with_gradient = quick_apply(_Attention)


def attend(q: Tensor, k: Tensor, v: Tensor, settings: tuple[int, int, float, float], deterministic: bool) -> Any:
    """The first output of the operator `attention`. `settings` are its `before`, `after`, `scale` and `softcap`."""
    options = *_NO_PACKING_OR_SLOPES, *settings, deterministic
    if is_transformed() or not (type(q) is type(k) is type(v) is Tensor and (found := batch_sizes(q, k, v))):
        return FORWARD.call(q, k, v, *options, *_NO_DROPOUT, None, first_only=True)
    sizes, shapes = found
    tensors = q.dtype, k.dtype, v.dtype, q.device, k.device, v.device
    signature = sizes, tensors, options, _gpu.gpu_of, forced_paths[-1]
    plan = FORWARD.plan_for(signature)
    if plan is None:
        return FORWARD.call_and_keep_plan(signature, (q, k, v, *options, *_NO_DROPOUT, None))[0]
    if is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad):
        return _run_with_gradient(q, k, v, (plan, shapes, options))
    return FORWARD.run(plan, shapes[:1], (q, k, v, *options, *_NO_DROPOUT, None))
