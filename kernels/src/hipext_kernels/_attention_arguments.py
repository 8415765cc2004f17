"""The checks that attention's operators share, and how their references take a call apart."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ._dispatch import Shape, Sizes
from ._dropout import kept_weights
from ._tensors import HALVES, check, check_dtype, check_rank

MAX_LENGTH = 2**29
MAX_HEAD_SIZE = 256


def settings_of(
    head_size: int, scale: float | None, causal: bool, window_size: tuple[int, int], softcap: float
) -> tuple[int, int, float, float]:
    """The operators' `before`, `after`, `scale` and `softcap`."""
    before, after = window_size
    if scale is None:
        scale = head_size**-0.5 if head_size else 1.0  # The operator refuses an empty head.
    return before, 0 if causal else after, scale, softcap


def checked_outputs(
    q: Tensor, k: Tensor, v: Tensor, slopes: Tensor | None, sequences: int, softcap: float
) -> tuple[Tensor, Tensor]:
    """Whatever the batch of k and v."""
    check_dtype("q", q, HALVES)
    for name, tensor in (("q", q), ("k", k)):
        check_rank(name, tensor, "batch, length, heads, head size")
    batch, queries, heads, size = q.shape
    check("k", k, q, (*k.shape[:3], size))
    check("v", v, q, k.shape)
    if not 0 < size <= MAX_HEAD_SIZE:
        raise ValueError(f"the head size must lie from 1 to {MAX_HEAD_SIZE}, not {size}")
    if size % 8:
        raise ValueError(f"the operator's head size must be a multiple of 8, not {size}. The functions pad it.")
    if heads == 0 or k.shape[2] == 0 or heads % k.shape[2]:
        raise ValueError(f"q's {heads} heads must be a multiple of k's {k.shape[2]}")
    if queries * (heads // k.shape[2]) > MAX_LENGTH or k.shape[1] > MAX_LENGTH:
        raise ValueError(f"there may be at most {MAX_LENGTH} keys, and as many queries for each head of k")
    if softcap < 0:
        raise ValueError(f"softcap must be positive, or 0 for none, not {softcap}")
    if slopes is not None:
        check("alibi_slopes", slopes, q, (heads,) if slopes.dim() == 1 else (sequences, heads), torch.float32)
    return q.new_empty(q.shape), q.new_empty((batch, heads, queries), dtype=torch.float32)


def quick_check(shape: Shape, k_shape: Shape, v: Tensor, slopes: Tensor | None, sequences: int) -> Sizes:
    """What an `Operator` wants beside `checked_outputs`, from the shapes of q and k. Empty tensors count as unusual."""
    batch, queries, heads, size = shape
    k_batch, keys, k_heads, k_size = k_shape
    if not (batch and k_batch and 0 < queries * heads <= MAX_LENGTH and 0 < keys <= MAX_LENGTH and v.shape == k_shape):
        return None
    if slopes is not None and slopes.shape not in ((heads,), (sequences, heads)):
        return None
    return (heads, size, k_heads, k_size), (shape, (batch, heads, queries))


def capacity(k_cache: Tensor, block_table: Tensor | None) -> int:
    """The most keys that one sequence can have."""
    return k_cache.shape[1] * (1 if block_table is None else block_table.shape[1])


def check_block_table(block_table: Tensor, k_cache: Tensor, sequences: int) -> None:
    check_rank("block_table", block_table, "batch, pages")
    check("block_table", block_table, k_cache, (sequences, block_table.shape[1]), torch.int32)
    if k_cache.shape[0] == 0 or not 0 < capacity(k_cache, block_table) <= MAX_LENGTH:
        raise ValueError(f"a paged cache must have pages, and room for 1 to {MAX_LENGTH} keys in each sequence")


def fits_block_table(block_table: Tensor, k_cache: Tensor, sequences: int) -> bool:
    """The quick form of `check_block_table`."""
    rows, pages = block_table.shape
    return rows == sequences and 0 < pages * k_cache.shape[1] <= MAX_LENGTH


def check_indices(name: str, indices: Tensor, end: int) -> None:
    """For the references. torch would count a negative index from the end."""
    if ((indices < 0) | (indices >= end)).any():
        raise ValueError(f"{name} must lie from 0 to {end - 1}, not from {indices.min()} to {indices.max()}")


def paged_rows(table: Tensor, k_cache: Tensor, rows: Tensor, first_needed: int) -> tuple[Tensor, Tensor]:
    """Where these rows of one sequence lie. Earlier pages may be missing, as they are behind a sliding window."""
    pages = table[rows // k_cache.shape[1]]
    check_indices("block_table", pages[rows >= first_needed], len(k_cache))
    return pages.clamp(0, len(k_cache) - 1), rows % k_cache.shape[1]


def first_visible_key(queries: int, keys: int, before: int) -> int:
    return 0 if before < 0 else keys - queries - before


def slopes_of(slopes: Tensor | None, sequence: int) -> Tensor | None:
    return slopes if slopes is None or slopes.dim() == 1 else slopes[sequence]


class Piece(NamedTuple):
    """A part of a call that is one plain batch."""

    queries: slice
    keys: slice
    k: Tensor
    v: Tensor
    slopes: Tensor | None
    dropout_mask: Tensor | None


class Call(NamedTuple):
    """The arguments of the operator `attention`."""

    q: Tensor
    k: Tensor
    v: Tensor
    cu_seqlens_q: Tensor | None
    cu_seqlens_k: Tensor | None
    slopes: Tensor | None
    max_seqlen_q: int
    max_seqlen_k: int
    before: int
    after: int
    scale: float
    softcap: float
    deterministic: bool
    dropout_p: float = 0.0
    seed: Tensor | None = None
    block_table: Tensor | None = None

    def checked_outputs(self) -> tuple[Tensor, Tensor]:
        q, k, starts = self.q, self.k, self.cu_seqlens_q
        sequences = q.shape[0] if q.dim() else 0
        if (starts is None) != (self.cu_seqlens_k is None):
            raise ValueError("cu_seqlens_q and cu_seqlens_k go together")
        if starts is not None:
            check_rank("cu_seqlens_q", starts, "sequences + 1")
            check("cu_seqlens_q", starts, q, starts.shape, torch.int32)
            check("cu_seqlens_k", self.cu_seqlens_k, q, starts.shape, torch.int32)
            sequences = starts.shape[0] - 1
            if sequences < 0 or self.max_seqlen_q < 0 or self.max_seqlen_k < 0:
                raise ValueError("cu_seqlens_q must not be empty, and max_seqlen_q and max_seqlen_k not negative")
        outputs = checked_outputs(q, k, self.v, self.slopes, sequences, self.softcap)
        if starts is not None and q.shape[0] != 1:
            raise ValueError(f"packed sequences must come as a batch of one, not of {q.shape[0]}")
        if self.block_table is None:
            check("k", k, q, (q.shape[0], *k.shape[1:]))
        elif starts is None:
            raise ValueError("block_table needs cu_seqlens_q and cu_seqlens_k")
        else:
            check_block_table(self.block_table, k, sequences)
        if not 0 <= self.dropout_p < 1:
            raise ValueError(f"dropout_p must be at least 0 and less than 1, not {self.dropout_p}")
        if (self.seed is None) != (self.dropout_p == 0):
            raise ValueError("dropout_p and seed go together")
        check("seed", self.seed, q, (1,), torch.int64)
        return outputs

    def pieces(self) -> Iterator[Piece]:
        if self.cu_seqlens_q is None or self.cu_seqlens_k is None:
            mask = kept_weights(self.seed, self.dropout_p, self.q, self.k.shape[1])
            yield Piece(slice(None), slice(None), self.k, self.v, self.slopes, mask)
            return
        room = capacity(self.k, self.block_table)
        all_keys = room if self.block_table is None else room * len(self.block_table)
        query_spans = _spans("q", self.cu_seqlens_q, self.q.shape[1], self.q.shape[1])
        key_spans = _spans("k", self.cu_seqlens_k, room, all_keys)
        for index, (queries, keys) in enumerate(zip(query_spans, key_spans, strict=True)):
            if self.block_table is None:
                k, v = self.k[:, keys], self.v[:, keys]
            else:
                rows = torch.arange(keys.stop - keys.start, device=self.q.device)
                first = first_visible_key(queries.stop - queries.start, len(rows), self.before)
                places = paged_rows(self.block_table[index], self.k, rows, first)
                k, v = self.k[places].unsqueeze(0), self.v[places].unsqueeze(0)
            mask = kept_weights(self.seed, self.dropout_p, self.q[:, queries], k.shape[1], index)
            yield Piece(queries, keys, k, v, slopes_of(self.slopes, index), mask)


def _spans(name: str, cu_seqlens: Tensor, longest: int, total: int) -> Iterator[slice]:
    for start, end in zip(cu_seqlens[:-1].tolist(), cu_seqlens[1:].tolist(), strict=True):
        if not 0 <= start <= end <= min(total, start + longest):
            raise ValueError(f"cu_seqlens_{name} goes from {start} to {end}, which does not fit {name}")
        yield slice(start, end)
