"""The rotary embedding that the layers build on."""

import torch
from hipext_kernels import reference
from torch import Tensor


def _positions(x: Tensor, offsets: int | Tensor, cu_seqlens: Tensor | None) -> Tensor:
    """Of each token. They broadcast over the dimensions before the heads."""
    places = torch.arange(x.shape[-3], device=x.device)
    if cu_seqlens is None:
        return places + (offsets.unsqueeze(1) if isinstance(offsets, Tensor) else offsets)
    sequences = torch.bucketize(places, cu_seqlens[1:-1], right=True)
    return places - cu_seqlens[sequences] + (offsets[sequences] if isinstance(offsets, Tensor) else offsets)


def overwrite(x: Tensor, result: Tensor) -> Tensor:
    """Gives x the values of `result`, and returns the one of the two that has the right gradient.

    Models pass views and leaves, which autograd would not let change, so it is not told.
    """
    x.data.copy_(result.data)
    return result if result.requires_grad else x


def apply_rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
    interleaved: bool = False,
    inplace: bool = False,
    conjugate: bool = False,
) -> Tensor:
    """On (batch, length, heads, head size), or on packed sequences. `cos` and `sin` are (positions, pairs).

    With `conjugate`, it turns the other way.
    """
    if 2 * cos.shape[-1] > x.shape[-1]:
        raise ValueError(f"cos has {cos.shape[-1]} pairs, which is too many for a head of {x.shape[-1]}")
    longest = x.shape[-3] if cu_seqlens is None else max_seqlen or 0
    needed = longest + (0 if isinstance(seqlen_offsets, Tensor) else seqlen_offsets)
    if len(cos) < needed:
        raise ValueError(f"cos has {len(cos)} positions, and {needed} are needed")
    positions = _positions(x, seqlen_offsets, cu_seqlens)
    result = reference.rotary(x, cos[positions], -sin[positions] if conjugate else sin[positions], interleaved)
    return overwrite(x, result) if inplace else result
