"""Rotary embeddings. `cos` and `sin` are (positions, pairs), and turn the first `2 * pairs` values of each head.

A pair is two neighbours if `interleaved`, and otherwise one value from each half. After a call that works in place,
use the tensor that it returns: only that one has the right gradient.
"""

import torch
from hipext_kernels import reference
from torch import Tensor

from ..ops.triton.rotary import apply_rotary, overwrite


def rotate_half(x: Tensor, interleaved: bool = False) -> Tensor:
    """Turns each pair by a right angle."""
    quarter_turn = x.new_ones(x.shape[-1] // 2)
    return reference.rotary(x.unsqueeze(-2), 0 * quarter_turn, quarter_turn, interleaved).squeeze(-2)


def apply_rotary_emb_torch(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """Here `cos` and `sin` have one row for each token, and may have a batch."""
    return reference.rotary(x, cos, sin, interleaved)


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """On (batch, length, heads, head size), or on packed sequences. `seqlen_offsets` are the first positions."""
    return apply_rotary(x, cos, sin, seqlen_offsets, cu_seqlens, max_seqlen, interleaved, inplace)


apply_rotary_emb_func = apply_rotary_emb


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """Turns q and k in place. `qkv` is (batch, length, 3, heads, head size), or has all the heads in one dimension."""
    heads = qkv.flatten(2, -2)
    if qkv.dim() == 5:
        num_heads_q = qkv.shape[3]
    elif num_heads_q is None:
        raise ValueError("where qkv has all its heads in one dimension, num_heads_q must say how many are q's")
    key_heads = (heads.shape[2] - num_heads_q) // 2
    q, k, v = torch.split(heads, [num_heads_q, key_heads, key_heads], 2)
    q = apply_rotary(q, cos, sin, seqlen_offsets, interleaved=interleaved)
    cos_k, sin_k = cos if cos_k is None else cos_k, sin if sin_k is None else sin_k
    k = apply_rotary(k, cos_k, sin_k, seqlen_offsets, interleaved=interleaved)
    return overwrite(qkv, torch.cat([q, k, v], 2).view(qkv.shape))


def apply_rotary_emb_kv_(
    kv: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False, seqlen_offsets: int | Tensor = 0
) -> Tensor:
    """Turns k in place. `kv` is (batch, length, 2, heads, head size)."""
    k = apply_rotary(kv[:, :, 0], cos, sin, seqlen_offsets, interleaved=interleaved)
    return overwrite(kv, torch.stack([k, kv[:, :, 1]], 2))


class RotaryEmbedding(torch.nn.Module):
    """Keeps the tables of angles for `dim` values of each head. With `scale_base`, it scales them as xPos does.

    Models subclass it, so the tables and the methods that make them have flash-attn's private names.
    """

    inv_freq: Tensor

    def __init__(
        self,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        self.dim, self.base, self.interleaved, self.scale_base = dim, float(base), interleaved, scale_base
        self.register_buffer("inv_freq", self._compute_inv_freq(device), persistent=False)
        self._seq_len_cached = 0
        self._cos_cached = self._sin_cached = self._cos_k_cached = self._sin_k_cached = torch.empty(0)

    def _compute_inv_freq(self, device: torch.device | str | None = None) -> Tensor:
        return torch.pow(self.base, torch.arange(0, self.dim, 2, device=device, dtype=torch.float32) / -self.dim)

    def _update_cos_sin_cache(
        self, seqlen: int, device: torch.device | None = None, dtype: torch.dtype | None = None
    ) -> None:
        table = self._cos_cached
        fits = seqlen <= self._seq_len_cached and (table.device, table.dtype) == (device, dtype)
        if fits and (torch.is_inference_mode_enabled() or not table.is_inference()):
            return
        self._seq_len_cached = seqlen
        # A model's cast to 16 bits reaches the buffer too, and would blur the angles.
        frequencies = self.inv_freq if self.inv_freq.dtype == torch.float32 else self._compute_inv_freq(device)
        positions = torch.arange(seqlen, device=device, dtype=torch.float32).unsqueeze(1)
        angles = positions * frequencies.to(device)
        scale = torch.ones_like(angles)
        if self.scale_base is not None:
            decay = (torch.arange(0, self.dim, 2, device=device) / self.dim + 0.4) / 1.4
            scale = decay ** ((positions - seqlen // 2) / self.scale_base)
        cos, sin = angles.cos(), angles.sin()
        self._cos_cached, self._sin_cached = (cos * scale).to(dtype), (sin * scale).to(dtype)
        self._cos_k_cached, self._sin_k_cached = (cos / scale).to(dtype), (sin / scale).to(dtype)

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: int | Tensor = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Works in place. With `kv`, the first argument is q alone. Offsets in a tensor need `max_seqlen`."""
        if max_seqlen is not None:
            self._update_cos_sin_cache(max_seqlen, qkv.device, qkv.dtype)
        elif not isinstance(seqlen_offset, Tensor):
            self._update_cos_sin_cache(qkv.shape[1] + seqlen_offset, qkv.device, qkv.dtype)
        of_q = self._cos_cached, self._sin_cached
        of_k = of_q if self.scale_base is None else (self._cos_k_cached, self._sin_k_cached)
        if kv is None:
            return apply_rotary_emb_qkv_(qkv, *of_q, *of_k, self.interleaved, seqlen_offset, num_heads_q)
        q = apply_rotary_emb(qkv, *of_q, self.interleaved, inplace=True, seqlen_offsets=seqlen_offset)
        return q, apply_rotary_emb_kv_(kv, *of_k, self.interleaved, seqlen_offset)
