"""More tasks than multiprocessors. On Hopper a block then takes several in a row, and overlaps them."""

from functools import partial

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import reference

pytestmark = [pytest.mark.gpu, pytest.mark.paths("attention")]
HEADS = 300


@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize(
    ("queries", "keys", "options"),
    [(100, 100, {}), (384, 300, {}), (500, 130, {"causal": True}), (570, 570, {"window_size": (70, 0)})],
    ids=["one step", "several steps", "queries that see no key", "window"],
)
def test_many_tasks(agree, device, half, size, queries, keys, options):
    q, k, v = (torch.randn(1, length, HEADS, size, device=device, dtype=half) for length in (queries, keys, keys))
    agree(partial(kernels.flash_attn_func, **options), lambda *x: reference.attention(*x, **options)[0], q, k, v)


@pytest.mark.parametrize("size", [64, 128])
def test_a_nan_stays_in_its_own_task(device, size):
    q, k, v = torch.randn(3, 1, 192, HEADS, size, device=device, dtype=torch.bfloat16)
    v[:, :, 0] = torch.nan
    out = kernels.flash_attn_func(q, k, v)
    assert out[:, :, 0].isnan().all()
    assert out[:, :, 1:].isfinite().all()
