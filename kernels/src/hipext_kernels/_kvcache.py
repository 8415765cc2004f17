"""Attention against a cache of keys and values, which it appends to."""

import torch
from torch import Tensor

from . import reference
from ._attention import LONGEST, aligned, checked_outputs, is_aligned, score_arguments, slopes_of
from ._dispatch import Operator
from ._gpu import launchers, multiprocessors
from ._tensors import check, check_rank, dense

# Up to so many rows of queries for each head of k, a block takes 16 rows and not 128.
_FEW_ROWS = 32
_BLOCKS_PER_MULTIPROCESSOR = 2
_FEWEST_KEYS_OF_A_SPLIT = 256
_MOST_SPLITS = 256


def capacity(k_cache: Tensor, block_table: Tensor | None) -> int:
    return k_cache.shape[1] * (1 if block_table is None else block_table.shape[1])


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
) -> tuple[Tensor, Tensor]:
    batch = q.shape[0] if q.dim() else 0
    outputs = checked_outputs(q, k_cache, v_cache, slopes, batch, softcap)
    check("cache_seqlens", cache_seqlens, q, (batch,), torch.int32)
    check("cache_batch_idx", cache_batch_idx, q, (batch,), torch.int32)
    check("cache_leftpad", cache_leftpad, q, (batch,), torch.int32)
    if block_table is not None:
        check_rank("block_table", block_table, "batch, pages")
        check("block_table", block_table, q, (batch, block_table.shape[1]), torch.int32)
        if cache_batch_idx is not None:
            raise ValueError("block_table and cache_batch_idx both say where a sequence lies: pass one")
    if k_cache.shape[0] < (batch if block_table is None and cache_batch_idx is None else 1):
        raise ValueError(f"k_cache holds {k_cache.shape[0]} sequences, which is too few for q's {batch}")
    if capacity(k_cache, block_table) > LONGEST:
        raise ValueError(f"a sequence may have at most {LONGEST} keys")
    if (k is None) != (v is None) or (k is not None and cache_seqlens is None):
        raise ValueError("appending needs k, v and cache_seqlens together")
    if k is not None:
        check("k", k, q, (batch, *k.shape[1:2], *k_cache.shape[2:]))
        check("v", v, q, k.shape)
    if not 0 <= num_splits <= _MOST_SPLITS:
        raise ValueError(f"num_splits must lie from 0 to {_MOST_SPLITS}, not {num_splits}")
    return outputs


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
) -> tuple[Tensor, Tensor]:
    out, lse = checked_outputs(q, k_cache, v_cache, slopes, len(q), softcap)
    room, appended = capacity(k_cache, pages), 0 if k is None else k.shape[1]
    ends = [room] * len(q) if lengths is None else (lengths + appended).tolist()
    if not all(appended <= end <= room for end in ends):
        raise ValueError(f"cache_seqlens must lie from 0 to {room - appended}, to fit the cache")
    for index, end in enumerate(ends):
        rows = torch.arange(end, device=q.device)
        if pages is None:
            places = torch.full_like(rows, index if batches is None else int(batches[index]))
        else:
            places, rows = pages[index, rows // k_cache.shape[1]], rows % k_cache.shape[1]
        if k is not None and v is not None:
            fresh = places[end - appended :], rows[end - appended :]
            k_cache[fresh], v_cache[fresh] = k[index], v[index]
        start = 0 if left_pads is None else int(left_pads[index])
        keys, values = (cache[places[start:], rows[start:]].unsqueeze(0) for cache in (k_cache, v_cache))
        out[index : index + 1], lse[index : index + 1] = reference.attention(
            q[index : index + 1], keys, values, scale, False, (before, after), softcap, slopes_of(slopes, index)
        )
    return out, lse


WITH_CACHE = Operator(_attention_with_cache, _reference, mutates=("k_cache", "v_cache"))


def _splits(q: Tensor, key_heads: int, rows: int, keys: int) -> int:
    """As many as fill the GPU once."""
    blocks = max(1, len(q) * key_heads * -(-rows // (16 if rows <= _FEW_ROWS else 128)))
    room = _BLOCKS_PER_MULTIPROCESSOR * multiprocessors(q.device)
    return max(1, min(room // blocks, keys // _FEWEST_KEYS_OF_A_SPLIT, _MOST_SPLITS))


@WITH_CACHE.path("portable")
def _(
    outputs: tuple[Tensor, Tensor],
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
    splits: int,
) -> None:
    if k is not None and not (is_aligned(k_cache) and is_aligned(v_cache)):
        raise ValueError("to be appended to, each head of k_cache and v_cache must be contiguous and start on 16 bytes")
    (batch, queries, heads, size), key_heads, room = q.shape, k_cache.shape[2], capacity(k_cache, pages)
    rows = queries * heads // key_heads
    splits = splits or _splits(q, key_heads, rows, room if before < 0 else min(room, before + queries))
    lse = outputs[1]
    work = (lse.new_empty(splits, *lse.shape, size), lse.new_empty(splits, *lse.shape)) if splits > 1 else (None, None)
    launchers.attention_with_cache(
        *map(aligned, (q, k_cache, v_cache)),
        *outputs,
        None,
        None,
        *score_arguments(slopes, batch, queries, room, before, after, scale, softcap),
        *(None if fresh is None else aligned(fresh) for fresh in (k, v)),
        *map(dense, (lengths, batches, left_pads, pages)),
        rows <= _FEW_ROWS,
        *work,
    )
