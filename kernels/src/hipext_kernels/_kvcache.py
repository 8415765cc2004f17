"""Attention against a cache of keys and values, which it appends to."""

from typing import Any

import torch
from torch import Tensor

from . import reference
from ._attention_arguments import (
    capacity,
    check_block_table,
    check_indices,
    checked_outputs,
    first_visible_key,
    fits_block_table,
    paged_rows,
    quick_check,
    slopes_of,
)
from ._dispatch import Operator, Sizes
from ._gpu import launchers
from ._tensors import check, check_rank

_MAX_NUM_SPLITS = 256  # That a caller may ask for. Each split has a workspace as large as the output.


def check_rotary_width(cos: Tensor | None, head_size: int) -> None:
    if cos is None:
        return
    check_rank("rotary_cos", cos, "positions, pairs")
    if 2 * cos.shape[1] > head_size:
        raise ValueError(f"rotary_cos has {cos.shape[1]} pairs, which is too many for a head of {head_size}")


def _check_rotary(cos: Tensor | None, sin: Tensor | None, q: Tensor, appends: bool, room: int) -> None:
    if cos is None and sin is None:
        return
    if cos is None or sin is None or not appends:
        raise ValueError("rotary_cos and rotary_sin go together, and need k and v to append")
    check_rotary_width(cos, q.shape[3])
    check("rotary_cos", cos, q, cos.shape)
    check("rotary_sin", sin, q, cos.shape)
    if cos.shape[0] < room:
        raise ValueError(f"rotary_cos has {cos.shape[0]} positions, which is too few for a cache of {room}")


def _attention_with_cache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    cache_seqlens: Tensor | None,
    cache_batch_idx: Tensor | None,
    cache_leftpad: Tensor | None,
    block_table: Tensor | None,
    slopes: Tensor | None,
    before: int,
    after: int,
    scale: float,
    softcap: float,
    num_splits: int,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    rotary_interleaved: bool = True,
) -> tuple[Tensor, Tensor]:
    batch = q.shape[0] if q.dim() else 0
    outputs = checked_outputs(q, k_cache, v_cache, slopes, batch, softcap)
    check("cache_seqlens", cache_seqlens, q, (batch,), torch.int32)
    check("cache_batch_idx", cache_batch_idx, q, (batch,), torch.int32)
    check("cache_leftpad", cache_leftpad, q, (batch,), torch.int32)
    if block_table is not None:
        check_block_table(block_table, k_cache, batch)
        if cache_batch_idx is not None:
            raise ValueError("block_table and cache_batch_idx both say where a sequence lies: pass one")
    if k_cache.shape[0] < (batch if block_table is None and cache_batch_idx is None else 1):
        raise ValueError(f"k_cache holds {k_cache.shape[0]} sequences, which is too few for q's {batch}")
    if (k is None) != (v is None) or (k is not None and cache_seqlens is None):
        raise ValueError("appending needs k, v and cache_seqlens together")
    if k is not None:
        check("k", k, q, (batch, *k.shape[1:2], *k_cache.shape[2:]))
        check("v", v, q, k.shape)
    if not 0 <= num_splits <= _MAX_NUM_SPLITS:
        raise ValueError(f"num_splits must lie from 0 to {_MAX_NUM_SPLITS}, not {num_splits}")
    _check_rotary(rotary_cos, rotary_sin, q, k is not None, capacity(k_cache, block_table))
    return outputs


def _sizes(q: Tensor, k_cache: Tensor, v_cache: Tensor, k: Any, v: Any, *rest: Any) -> Sizes:
    lengths, batches, left_pads, block_table, slopes, _, _, _, _, _, cos, sin, _ = rest
    shape, cache_shape = q.shape, k_cache.shape
    batch = shape[0]
    for of_each_sequence in (lengths, batches, left_pads):
        if of_each_sequence is not None and of_each_sequence.shape != (batch,):
            return None
    if block_table is not None:
        if not fits_block_table(block_table, k_cache, batch):
            return None
    elif batches is None and cache_shape[0] < batch:
        return None
    if (sizes := quick_check(shape, cache_shape, v_cache, slopes, batch)) is None or k is None:
        return sizes
    k_batch, _, k_heads, k_size = k_shape = k.shape
    if k_batch != batch or v.shape != k_shape:
        return None
    positions, pairs = (None, None) if cos is None else cos.shape
    if positions is not None and (sin.shape != cos.shape or positions < capacity(k_cache, block_table)):
        return None
    return (sizes[0], k_heads, k_size, pairs), sizes[1]


def _reference(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    lengths: Tensor | None,
    batches: Tensor | None,
    left_pads: Tensor | None,
    pages: Tensor | None,
    slopes: Tensor | None,
    before: int,
    after: int,
    scale: float,
    softcap: float,
    _splits: int,
    cos: Tensor | None,
    sin: Tensor | None,
    interleaved: bool,
) -> tuple[Tensor, Tensor]:
    out, lse = checked_outputs(q, k_cache, v_cache, slopes, len(q), softcap)
    room, appended = capacity(k_cache, pages), 0 if k is None else k.shape[1]
    ends = [room] * len(q) if lengths is None else (lengths + appended).tolist()
    if not all(appended <= end <= room for end in ends):
        raise ValueError(f"cache_seqlens must lie from 0 to {room - appended}, to fit the cache")
    if batches is not None:
        check_indices("cache_batch_idx", batches, len(k_cache))
    if left_pads is not None:
        check_indices("cache_leftpad", left_pads, room + 1)
    if cos is not None and sin is not None and k is not None and lengths is not None:
        # Under a mask, the queries follow each other. Without one, all have the first new key's position.
        queries_advance = before >= 0 or after >= 0
        of_q = lengths.unsqueeze(1) + torch.arange(q.shape[1] if queries_advance else 1, device=q.device)
        check_indices("the queries' positions in rotary_cos", of_q, len(cos))
        of_k = lengths.unsqueeze(1) + torch.arange(appended, device=q.device)
        q = reference.rotary(q, cos[of_q], sin[of_q], interleaved)
        k = reference.rotary(k, cos[of_k], sin[of_k], interleaved)
    for index, end in enumerate(ends):
        rows, start = torch.arange(end, device=q.device), 0 if left_pads is None else int(left_pads[index])
        if pages is None:
            places = torch.full_like(rows, index if batches is None else int(batches[index]))
        else:
            first_read = max(start, first_visible_key(q.shape[1], end, before))
            places, rows = paged_rows(pages[index], k_cache, rows, min(first_read, end - appended))
        if k is not None and v is not None:
            fresh = places[end - appended :], rows[end - appended :]
            k_cache[fresh], v_cache[fresh] = k[index], v[index]
        keys, values = (cache[places[start:], rows[start:]].unsqueeze(0) for cache in (k_cache, v_cache))
        out[index : index + 1], lse[index : index + 1] = reference.attention(
            q[index : index + 1], keys, values, scale, False, (before, after), softcap, slopes_of(slopes, index)
        )
    return out, lse


def _launch(*arguments: Any) -> None:
    """The launcher may copy the caches to align them. So those that it appends to are passed a second time."""
    _q, k_cache, v_cache, k = arguments[:4]
    if k is None:
        launchers.attention_with_cache(*arguments)
    else:
        launchers.attention_with_cache(*arguments, k_cache, v_cache)


WITH_CACHE = Operator(_attention_with_cache, _sizes, _reference, mutates=("k_cache", "v_cache"))
WITH_CACHE.add_path("portable", _launch)
