"""Attention with flash-attn's argument names, layouts and causal alignment."""

from typing import Any

import torch
from torch import Tensor

from ._attention import FORWARD, LARGEST_BACKWARD_HEAD
from ._kvcache import WITH_CACHE, capacity
from ._tensors import check_rank, needs_gradient


def _refuse(**arguments: bool) -> None:
    for name, given in arguments.items():
        if given:
            raise NotImplementedError(f"{name} is not supported")


def _settings(
    q: Tensor, scale: float | None, causal: bool, window_size: tuple[int, int], softcap: float
) -> tuple[int, int, float, float]:
    before, after = window_size
    return before, 0 if causal else after, max(1, q.shape[-1]) ** -0.5 if scale is None else scale, softcap


def _check_gradients(q: Tensor, k: Tensor, v: Tensor, alibi_slopes: Tensor | None) -> None:
    if needs_gradient(alibi_slopes):
        raise NotImplementedError("alibi_slopes get no gradient, so they must not require one")
    if q.shape[-1] > LARGEST_BACKWARD_HEAD and needs_gradient(q, k, v):
        raise NotImplementedError(
            f"a head size above {LARGEST_BACKWARD_HEAD} has no backward pass: use torch.no_grad()"
        )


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
    """On (batch, length, heads, head size). With `return_attn_probs`: the output, the log-sum-exp and `None`."""
    _refuse(dropout_p=dropout_p != 0)
    check_rank("q", q, "batch, length, heads, head size")
    _check_gradients(q, k, v, alibi_slopes)
    settings = _settings(q, softmax_scale, causal, window_size, softcap)
    out, lse = FORWARD.call(q, k, v, None, None, alibi_slopes, 0, 0, *settings, deterministic)
    return (out, lse, None) if return_attn_probs else out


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
    """On sequences packed as (tokens, heads, head size). `cu_seqlens` holds their starts, and the last end."""
    _refuse(dropout_p=dropout_p != 0, block_table=block_table is not None)
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_rank(name, tensor, "tokens, heads, head size")
    _check_gradients(q, k, v, alibi_slopes)
    settings = _settings(q, softmax_scale, causal, window_size, softcap)
    out, lse = FORWARD.call(
        q[None],
        k[None],
        v[None],
        cu_seqlens_q,
        cu_seqlens_k,
        alibi_slopes,
        max_seqlen_q,
        max_seqlen_k,
        *settings,
        deterministic,
    )
    return (out.squeeze(0), lse.squeeze(0), None) if return_attn_probs else out.squeeze(0)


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
    _refuse(rotary_cos=rotary_cos is not None, rotary_sin=rotary_sin is not None)
    check_rank("q", q, "batch, length, heads, head size")
    if cache_seqlens is not None and not isinstance(cache_seqlens, Tensor):
        check_rank("k_cache", k_cache, "batch, length, heads, head size")
        room = capacity(k_cache, block_table) - (0 if k is None else k.shape[1])
        if not 0 <= cache_seqlens <= room:
            raise ValueError(f"cache_seqlens must lie from 0 to {room}, to fit the cache")
        cache_seqlens = q.new_full(q.shape[:1], cache_seqlens, dtype=torch.int32)
    settings = _settings(q, softmax_scale, causal, window_size, softcap)
    with torch.no_grad():
        out, lse = WITH_CACHE.call(
            q,
            k_cache,
            v_cache,
            k,
            v,
            cache_seqlens,
            cache_batch_idx,
            cache_leftpad,
            block_table,
            alibi_slopes,
            *settings,
            num_splits,
        )
    return (out, lse) if return_softmax_lse else out
