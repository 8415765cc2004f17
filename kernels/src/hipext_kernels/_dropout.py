"""Which weights attention's dropout keeps. This is the hash of csrc/attention/dropout.cuh.

It works on int32, whose sums and products wrap as those of the kernels' unsigned integers do.
"""

import torch
from torch import Tensor


def new_seed(device: torch.device) -> Tensor:
    """From torch's generator, and on the device, so that seeding, checkpointing and graphs need nothing more."""
    return torch.randint(2**63 - 1, (1,), device=device)


def _signed(word: int) -> int:
    return word - 2**32 if word >= 2**31 else word


def _fold(value: Tensor, bits: int) -> Tensor:
    """`value ^ value >> bits`, with a shift that brings in zeros."""
    return value ^ ((value >> bits) & (0xFFFFFFFF >> bits))


def _mix(value: Tensor, key: Tensor) -> Tensor:
    value = _fold(value, 16) * _signed(0x85EBCA6B)
    value = (_fold(value, 13) + key) * _signed(0xC2B2AE35)
    return _fold(value, 16)


def kept_weights(seed: Tensor | None, dropout_p: float, q: Tensor, keys: int, first_sequence: int = 0) -> Tensor | None:
    """A mask of (sequences, heads, queries, keys) for a plain batch of queries."""
    if seed is None:
        return None
    sequences, queries, heads = q.shape[:3]

    def count(end: int) -> Tensor:
        return torch.arange(end, dtype=torch.int32, device=seed.device)

    low, high = seed.view(torch.int32)
    stream = (count(sequences * heads) + first_sequence * heads).view(sequences, heads, 1, 1)
    first, second = _mix(stream + low, high), _mix(stream + high, low)
    of_query = _mix(count(queries).unsqueeze(1) + first, second)
    hashes = _mix(of_query + count(keys) * _signed(0x9E3779B9), first)
    # Flipping the sign bit turns the order of unsigned numbers into that of signed ones.
    return (hashes ^ -(2**31)) >= int(dropout_p * 2**32) - 2**31
