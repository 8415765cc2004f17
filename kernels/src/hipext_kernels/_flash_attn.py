"""Attention with flash-attn's argument names, layouts and causal alignment."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._attention import FORWARD
from ._attention_arguments import MAX_HEAD_SIZE, Call, capacity, settings_of
from ._dropout import new_seed
from ._kvcache import WITH_CACHE, check_rotary_width
from ._plain_attention import attend_plainly
from ._tensors import check, check_rank, needs_gradient
from .reference import _scores


def _head_size(q: Tensor) -> int:
    """Of a batch of queries."""
    shape = q.shape
    if len(shape) != 4:
        raise ValueError(f"q must have the shape (batch, length, heads, head size), not {tuple(shape)}")
    return shape[3]


def _needs_padding(head_size: int) -> bool:
    """The kernels move eight values at a time."""
    return head_size % 8 != 0 and head_size < MAX_HEAD_SIZE


def _padded(name: str, tensor: Tensor, q: Tensor) -> Tensor:
    """With zeros after each head, up to a multiple of 8."""
    check(name, tensor, q, (*tensor.shape[:-1], q.shape[-1]))
    return functional.pad(tensor, (0, -q.shape[-1] % 8))


def _attend(q: Tensor, k: Tensor, v: Tensor, head_size: int, arguments: tuple[Any, ...], with_lse: bool) -> Any:
    """The output and perhaps the log-sum-exp, for any head size. `arguments` are the operator's after q, k and v."""
    slopes = arguments[2]
    if slopes is not None and needs_gradient(slopes):
        raise NotImplementedError("alibi_slopes get no gradient, so they must not require one")
    if not _needs_padding(head_size):
        return FORWARD.call(q, k, v, *arguments, first_only=not with_lse)
    out, lse = FORWARD.call(_padded("q", q, q), _padded("k", k, q), _padded("v", v, q), *arguments)
    out = out[..., :head_size].contiguous()
    return (out, lse) if with_lse else out


@torch.no_grad()
def _signed_weights(call: Call, lse: Tensor, shape: tuple[int, ...]) -> Tensor | None:
    """flash-attn's `S_dmask`, for tests: the softmax of each sequence, and negative where dropout removed it."""
    if call.seed is None:
        return None
    result = call.q.new_zeros(shape)
    smallest = torch.finfo(result.dtype).tiny * torch.finfo(result.dtype).eps  # A test for `< 0` would miss -0.
    for index, piece in enumerate(call.pieces()):
        q, window = call.q[:, piece.queries], (call.before, call.after)
        scores = _scores(q, piece.k, call.scale, window, call.softcap, piece.slopes)[0]
        weights = (scores - lse[:, :, piece.queries, None]).exp().to(result.dtype)
        assert piece.dropout_mask is not None
        signed = torch.where(piece.dropout_mask, weights, -weights.clamp(min=smallest))
        result[index : index + len(q), :, : signed.shape[2], : signed.shape[3]] = signed
    return result


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """On (batch, length, heads, head size).

    With `return_attn_probs`: the output, the log-sum-exp, and the weights with dropout's signs (`None` without it).
    """
    seed = new_seed(q.device) if dropout_p else None
    if alibi_slopes is None and not return_attn_probs:
        out = attend_plainly(q, k, v, softmax_scale, causal, window_size, softcap, deterministic, dropout_p, seed)
        if out is not None:
            return out
    head_size = _head_size(q)
    settings = settings_of(head_size, softmax_scale, causal, window_size, softcap)
    arguments = None, None, alibi_slopes, 0, 0, *settings, deterministic, dropout_p, seed, None
    if not return_attn_probs:
        return _attend(q, k, v, head_size, arguments, with_lse=False)
    out, lse = _attend(q, k, v, head_size, arguments, with_lse=True)
    return out, lse, _signed_weights(Call(q, k, v, *arguments), lse, (*lse.shape, k.shape[1]))


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """On sequences packed as (tokens, heads, head size). `cu_seqlens` holds their starts, and the last end.

    With a `block_table`, k and v are a paged cache of (pages, page size, heads, head size), and there is no gradient.
    """
    check_rank("q", q, "tokens, heads, head size")
    dimensions = "tokens, heads, head size" if block_table is None else "pages, page size, heads, head size"
    check_rank("k", k, dimensions)
    check_rank("v", v, dimensions)
    q = q.unsqueeze(0)
    if block_table is None:
        k, v = k.unsqueeze(0), v.unsqueeze(0)
    packing = cu_seqlens_q, cu_seqlens_k, alibi_slopes, max_seqlen_q, max_seqlen_k
    head_size = _head_size(q)
    settings = settings_of(head_size, softmax_scale, causal, window_size, softcap)
    seed = new_seed(q.device) if dropout_p else None
    arguments = *packing, *settings, deterministic, dropout_p, seed, block_table
    if not return_attn_probs:
        return _attend(q, k, v, head_size, arguments, with_lse=False).squeeze(0)
    out, lse = _attend(q, k, v, head_size, arguments, with_lse=True)
    shape = len(cu_seqlens_q) - 1, q.shape[2], max_seqlen_q, max_seqlen_k
    return out.squeeze(0), lse.squeeze(0), _signed_weights(Call(q, k, v, *arguments), lse, shape)


def _attend_to_padded_cache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    cos: Tensor | None,
    rest: tuple[Any, ...],
) -> tuple[Tensor, Tensor]:
    """Works on padded copies of the caches, and then copies them back."""
    size = q.shape[-1]
    check_rotary_width(cos, size)
    caches = _padded("k_cache", k_cache, q), _padded("v_cache", v_cache, q)
    fresh = None if k is None else _padded("k", k, q), None if v is None else _padded("v", v, q)
    out, lse = WITH_CACHE.call(_padded("q", q, q), *caches, *fresh, *rest)
    if k is not None:
        k_cache.copy_(caches[0][..., :size])
        v_cache.copy_(caches[1][..., :size])
    return out[..., :size].contiguous(), lse


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes k and v into the caches at `cache_seqlens`, and attends to all before their end. It has no gradient."""
    head_size = _head_size(q)
    if cache_seqlens is not None and not isinstance(cache_seqlens, Tensor):
        check_rank("k_cache", k_cache, "batch, length, heads, head size")
        room = capacity(k_cache, block_table) - (0 if k is None else k.shape[1])
        if not 0 <= cache_seqlens <= room:
            raise ValueError(f"cache_seqlens must lie from 0 to {room}, to fit the cache")
        cache_seqlens = q.new_full(q.shape[:1], cache_seqlens, dtype=torch.int32)
    settings = settings_of(head_size, softmax_scale, causal, window_size, softcap)
    places = cache_seqlens, cache_batch_idx, cache_leftpad, block_table
    rest = *places, alibi_slopes, *settings, num_splits, rotary_cos, rotary_sin, rotary_interleaved
    if _needs_padding(head_size):
        with torch.no_grad():
            out, lse = _attend_to_padded_cache(q, k_cache, v_cache, k, v, rotary_cos, rest)
        return (out, lse) if return_softmax_lse else out
    if not torch.is_grad_enabled():  # Entering `no_grad` takes a microsecond or two, so only where it is needed.
        return WITH_CACHE.call(q, k_cache, v_cache, k, v, *rest, first_only=not return_softmax_lse)
    with torch.no_grad():
        return WITH_CACHE.call(q, k_cache, v_cache, k, v, *rest, first_only=not return_softmax_lse)
