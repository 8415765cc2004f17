"""The attention operators for training and prefill. Packed sequences come as a batch of one, with their starts."""

from typing import Any

import torch
from torch import Tensor

from . import reference
from ._attention_arguments import Call, fits_block_table, quick_check
from ._dispatch import Operator, Sizes
from ._gpu import Gpu
from ._tensors import check
from .reference import _for_each_query_head, _scores, _wide

# With so few queries for each head of k, Hopper's blocks are nearly empty, and the portable path splits the keys.
DECODING_ROWS = 16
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


def _sizes(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    slopes: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *rest: Any,
) -> Sizes:
    seed, block_table = rest[-2:]
    batch, queries, heads, _ = shape = q.shape
    k_batch, _, k_heads, _ = k_shape = k.shape
    if cu_seqlens_q is None:
        sequences = batch
    else:
        [starts] = cu_seqlens_q.shape
        sequences, queries = starts - 1, max_seqlen_q
        are_lengths = type(max_seqlen_q) is type(max_seqlen_k) is int and max_seqlen_q >= 0 and max_seqlen_k >= 0
        if not (are_lengths and batch == 1 and starts and cu_seqlens_k.shape == (starts,)):
            return None
    keys_fit = k_batch == batch if block_table is None else fits_block_table(block_table, k, sequences)
    if not (
        keys_fit
        and (seed is None or seed.shape == (1,))
        and (sizes := quick_check(shape, k_shape, v, slopes, sequences))
    ):
        return None
    return (sizes[0], queries * heads > DECODING_ROWS * k_heads), sizes[1]


def _backward_sizes(*arguments: Any) -> Sizes:
    out, lse, grad, _, seed = arguments[-5:]
    if (of_forward := _sizes(*arguments[:8], seed, None)) is None:
        return None
    sizes, (shape, lse_shape) = of_forward
    if not (out.shape == grad.shape == shape and lse.shape == lse_shape):
        return None
    k_shape = arguments[1].shape
    return sizes, (shape, k_shape, k_shape)


def _split_backward(arguments: tuple[Any, ...]) -> tuple[Call, Tensor, Tensor, Tensor]:
    """The forward call, its two outputs, and the first one's gradient."""
    out, lse, grad = arguments[-5:-2]
    return Call(*arguments[:-5], *arguments[-2:]), out, lse, grad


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
    return queries * call.q.shape[2] > DECODING_ROWS * call.k.shape[2]


def _fits_hopper_backward(*arguments: Any) -> bool:
    call = _split_backward(arguments)[0]
    return _fits_hopper(*call) and not call.deterministic


_LENGTHS = "max_seqlen_q", "max_seqlen_k"

FORWARD = Operator(_attention, _sizes, _forward_reference, lengths=_LENGTHS)
FORWARD.add_path("hopper", "hopper_attention_forward", lambda gpu: gpu.has_hopper_code, _fits_hopper, _has_many_queries)
FORWARD.add_path("portable", "attention_forward")

BACKWARD = Operator(_attention_backward, _backward_sizes, _backward_reference, lengths=_LENGTHS)
BACKWARD.add_path("hopper", "hopper_attention_backward", lambda gpu: gpu.has_hopper_code, _fits_hopper_backward)
BACKWARD.add_path("portable", "attention_backward")


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    tensors, ctx.settings, (ctx.dropout_p, seed, block_table) = inputs[:6], inputs[6:-3], inputs[-3:]
    ctx.is_paged = block_table is not None
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors, seed, *output)


def _gradient(ctx: Any, grad: Tensor | None, _lse: None) -> Any:
    if ctx.is_paged:
        raise NotImplementedError("attention with a block_table has no backward pass")
    gradients = [None] * len(ctx.needs_input_grad)
    if grad is not None:  # Those of q, k and v.
        *tensors, seed, out, lse = ctx.saved_tensors
        *settings, deterministic = ctx.settings
        deterministic = deterministic or torch.are_deterministic_algorithms_enabled()
        gradients[:3] = BACKWARD.call(*tensors, *settings, deterministic, out, lse, grad, ctx.dropout_p, seed)
    return tuple(gradients)


FORWARD.register_gradient(_save, _gradient)
