"""A shortcut for a plain batch without ALiBi, which is what most models call in every layer.

A small training step is bound by the host, and torch's own attention runs no Python at all. So this remembers all that
follows from the shape of q, and gives autograd only the tensors that it needs.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _get_deterministic_algorithms

from . import _gpu
from ._attention import BACKWARD, FORWARD
from ._attention_arguments import MAX_LENGTH, Call
from ._dispatch import Layout, Plan, dense_layout, forced_paths, is_transformed, quick_apply
from ._dropout import new_seed

_MAX_BATCHES = 1024


@dataclass(slots=True)
class Batch:
    """What calls share that differ only in the number of keys."""

    plan: Plan
    options: tuple[Any, ...]  # The operators' arguments from `cu_seqlens_q` to `deterministic`.
    dropout_p: float
    q_layout: Layout
    lse_layout: Layout
    backward_plans: dict[str | None, Plan | None] = field(default_factory=dict)  # By the path that is forced.


batches: dict[Hashable, Batch] = {}
_layout_of = lru_cache(_MAX_BATCHES)(dense_layout)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, batch: Batch) -> Any:
        plan, dropout_p = batch.plan, batch.dropout_p
        seed = new_seed(q.device) if dropout_p else None
        out, lse = plan.allocate(*batch.q_layout), plan.allocate(*batch.lse_layout)
        FORWARD.launch(plan, (q, k, v, *batch.options, dropout_p, seed, None, out, lse))
        ctx.batch = batch
        ctx.save_for_backward(q, k, v, out, lse, seed)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        q, k, v, out, lse, seed = ctx.saved_tensors
        batch = ctx.batch
        if _get_deterministic_algorithms():
            return *BACKWARD.call(q, k, v, *batch.options[:-1], True, out, lse, grad, batch.dropout_p, seed), None
        arguments = q, k, v, *batch.options, out, lse, grad, batch.dropout_p, seed
        if is_transformed() or is_grad_enabled() or type(grad) is not Tensor:
            return *BACKWARD.call(*arguments), None
        # The forward pass has checked what it saved, and autograd has checked `grad`.
        plan = batch.backward_plans.get(forced_paths[-1])
        if plan is None:
            gradients = BACKWARD.call(*arguments)
            batch.backward_plans[forced_paths[-1]] = BACKWARD.plan_of(arguments)
            return *gradients, None
        allocate, k_layout = plan.allocate, _layout_of(k.shape, k.dtype)
        gradients = allocate(*batch.q_layout), allocate(*k_layout), allocate(*k_layout)
        BACKWARD.launch(plan, arguments + gradients)
        return *gradients, None


_run_with_gradient = quick_apply(_Attention)


def key_of(q: Tensor, k: Tensor, v: Tensor, options: Hashable) -> Hashable:
    """Equal for calls that are checked and planned alike. None if the call must go through the operator."""
    if is_transformed() or not type(q) is type(k) is type(v) is Tensor:
        return None
    k_shape = k.shape
    if len(k_shape) != 4 or v.shape != k_shape:
        return None
    k_batch, keys, k_heads, k_size = k_shape
    if not 0 < keys <= MAX_LENGTH:
        return None
    tensors = q.dtype, k.dtype, v.dtype, q.device, k.device, v.device
    return q.shape, k_batch, k_heads, k_size, tensors, options, _gpu.gpu_of, forced_paths[-1]


def remember(key: Hashable, call: Call) -> None:
    """After the operator has served that call."""
    if (plan := FORWARD.plan_of(call)) is None:
        return
    if len(batches) >= _MAX_BATCHES:
        batches.clear()
    batch, queries, heads, _ = shape = call.q.shape
    layouts = dense_layout(shape, call.q.dtype), dense_layout((batch, heads, queries), torch.float32)
    batches[key] = Batch(plan, call[3:-3], call.dropout_p, *layouts)


def attend(q: Tensor, k: Tensor, v: Tensor, batch: Batch) -> Any:
    """The first output of the operator `attention`."""
    if is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad):
        return _run_with_gradient(q, k, v, batch)
    plan, dropout_p = batch.plan, batch.dropout_p
    seed = new_seed(q.device) if dropout_p else None
    out = plan.allocate(*batch.q_layout)
    FORWARD.launch(plan, (q, k, v, *batch.options, dropout_p, seed, None, out, None))
    return out
