"""The attention operators for training and prefill. Packed sequences come as a batch of one, with their starts."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import reference
from ._attention_arguments import Call
from ._dispatch import Operator
from ._gpu import Gpu, launchers
from ._tensors import check
from .reference import _for_each_query_head, _scores, _wide

# With so few queries for each head of k, Hopper's blocks are nearly empty, and the portable path splits the keys.
_DECODING_ROWS = 16
# Hopper's kernels are compiled for heads of 64 and 128, and pad smaller ones.
_HOPPER_HEAD_SIZES = range(33, 129)


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    slopes: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    before: int,
    after: int,
    scale: float,
    softcap: float,
    deterministic: bool,
    dropout_p: float = 0.0,
    seed: Tensor | None = None,
    block_table: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    packing = cu_seqlens_q, cu_seqlens_k, slopes, max_seqlen_q, max_seqlen_k
    call = Call(q, k, v, *packing, before, after, scale, softcap, deterministic, dropout_p, seed, block_table)
    return call.checked_outputs()


def _attention_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    slopes: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    before: int,
    after: int,
    scale: float,
    softcap: float,
    deterministic: bool,
    out: Tensor,
    lse: Tensor,
    grad: Tensor,
    dropout_p: float = 0.0,
    seed: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    packing = cu_seqlens_q, cu_seqlens_k, slopes, max_seqlen_q, max_seqlen_k
    grad_q, like_lse = _attention(q, k, v, *packing, before, after, scale, softcap, deterministic, dropout_p, seed)
    check("out", out, q, q.shape)
    check("grad", grad, q, q.shape)
    check("lse", lse, like_lse, like_lse.shape)
    return grad_q, k.new_empty(k.shape), v.new_empty(v.shape)


def _split_backward(arguments: tuple[Any, ...]) -> tuple[Call, Tensor, Tensor, Tensor]:
    """The forward call, its two outputs, and the first one's gradient."""
    *first, out, lse, grad, dropout_p, seed = arguments
    return Call(*first)._replace(dropout_p=dropout_p, seed=seed), out, lse, grad


def _forward_reference(*arguments: Any) -> tuple[Tensor, Tensor]:
    call = Call(*arguments)
    out, lse = (output.zero_() for output in call.checked_outputs())
    for piece in call.pieces():
        out[:, piece.queries], lse[:, :, piece.queries] = reference.attention(
            call.q[:, piece.queries],
            piece.k,
            piece.v,
            call.scale,
            window_size=(call.before, call.after),
            softcap=call.softcap,
            alibi_slopes=piece.slopes,
            dropout_p=call.dropout_p,
            dropout_mask=piece.dropout_mask,
        )
    return out, lse


def _over_groups(gradient: Tensor, like: Tensor) -> Tensor:
    return torch.unflatten(gradient, 2, (like.shape[2], gradient.shape[2] // like.shape[2]))


def _backward_reference(*arguments: Any) -> tuple[Tensor, ...]:
    call, _, lse, grad = _split_backward(arguments)
    grad_q, grad_k, grad_v = (torch.zeros_like(tensor) for tensor in (call.q, call.k, call.v))
    for queries, keys, k, v, slopes, dropout_mask in call.pieces():
        q, grad_out = _wide(call.q[:, queries]), _wide(grad[:, queries])
        scores, derivative = _scores(q, k, call.scale, (call.before, call.after), call.softcap, slopes)
        weights = (scores - lse[:, :, queries, None]).exp()
        kept = 1 if dropout_mask is None else dropout_mask / (1 - call.dropout_p)
        of_weights = torch.einsum("bqhd,bkhd->bhqk", grad_out, _for_each_query_head(v, q)) * kept
        of_products = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True)) * derivative * call.scale
        grad_q[:, queries] = torch.einsum("bhqk,bkhd->bqhd", of_products, _for_each_query_head(k, q))
        grad_k[:, keys] = _over_groups(torch.einsum("bhqk,bqhd->bkhd", of_products, q), k).sum(3)
        grad_v[:, keys] = _over_groups(torch.einsum("bhqk,bqhd->bkhd", weights * kept, grad_out), k).sum(3)
    return grad_q, grad_k, grad_v


def _fits_hopper(*arguments: Any) -> bool:
    call = Call(*arguments)
    plain_scores = call.slopes is None and not call.softcap and call.scale > 0 and call.seed is None
    plain_keys = call.block_table is None and call.k.numel() > 0
    return plain_scores and plain_keys and call.q.shape[3] in _HOPPER_HEAD_SIZES and call.q.numel() > 0


def _has_many_queries(_: Gpu, *arguments: Any) -> bool:
    call = Call(*arguments)
    queries = call.q.shape[1] if call.cu_seqlens_q is None else call.max_seqlen_q
    return queries * call.q.shape[2] > _DECODING_ROWS * call.k.shape[2]


def _is_deterministic(call: Call) -> bool:
    return call.deterministic or torch.are_deterministic_algorithms_enabled()


def _fits_hopper_backward(*arguments: Any) -> bool:
    call = _split_backward(arguments)[0]
    return _fits_hopper(*call) and not _is_deterministic(call)


def _launch_forward(*arguments: Any, hopper: bool = False) -> None:
    launchers.attention_forward(*arguments, hopper)


def _launch_backward(*arguments: Any, hopper: bool = False) -> None:
    call, out, lse, grad = _split_backward(arguments[:-3])
    grad_q, *grad_kv = arguments[-3:]
    # The kernels write the gradients of k and v once for each head of q.
    is_grouped = call.q.shape[2] != call.k.shape[2]
    of_each_head = [out.new_empty(*call.k.shape[:2], *out.shape[2:]) for _ in grad_kv] if is_grouped else grad_kv
    tensors = call.q, call.k, call.v, call.cu_seqlens_q, call.cu_seqlens_k, call.slopes
    lengths = call.max_seqlen_q, call.max_seqlen_k, call.before, call.after
    settings = call.scale, call.softcap, _is_deterministic(call)
    launchers.attention_backward(
        *tensors, *lengths, *settings, out, lse, grad, call.dropout_p, call.seed, grad_q, *of_each_head, hopper
    )
    if is_grouped:
        for parts, total in zip(of_each_head, grad_kv, strict=True):
            torch.sum(_over_groups(parts, total), 3, out=total)


FORWARD = Operator(_attention, _forward_reference)
FORWARD.add_path(
    "hopper", partial(_launch_forward, hopper=True), lambda gpu: gpu.has_hopper_code, _fits_hopper, _has_many_queries
)
FORWARD.add_path("portable", _launch_forward)

_BACKWARD = Operator(_attention_backward, _backward_reference)
_BACKWARD.add_path(
    "hopper", partial(_launch_backward, hopper=True), lambda gpu: gpu.has_hopper_code, _fits_hopper_backward
)
_BACKWARD.add_path("portable", _launch_backward)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    call = Call(*inputs)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(call.q, call.k, call.v, call.cu_seqlens_q, call.cu_seqlens_k, call.slopes, call.seed, *output)
    lengths = call.max_seqlen_q, call.max_seqlen_k, call.before, call.after
    ctx.settings = *lengths, call.scale, call.softcap, call.deterministic
    ctx.dropout_p, ctx.is_paged = call.dropout_p, call.block_table is not None


def _gradient(ctx: Any, grad: Tensor | None, _lse: None) -> Any:
    if ctx.is_paged:
        raise NotImplementedError("attention with a block_table has no backward pass")
    *tensors, seed, out, lse = ctx.saved_tensors
    gradients = [None for _ in ctx.needs_input_grad]
    if grad is not None:  # Those of q, k and v.
        gradients[:3] = _BACKWARD.call(*tensors, *ctx.settings, out, lse, grad, ctx.dropout_p, seed)
    return tuple(gradients)


FORWARD.register_gradient(_save, _gradient)
