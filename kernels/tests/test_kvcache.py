import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import reference
from hipext_kernels._self_check import TOLERANCES, relative_error

pytestmark = pytest.mark.paths("attention_with_cache")

LENGTHS, CAPACITY = [0, 150, 37], 192


def assert_attends(out, lse, q, keys, values, starts, ends, **options):
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        inputs = q[index, None], keys[index, None, start:end], values[index, None, start:end]
        expected, expected_lse = reference.attention(*(x.double() for x in inputs), **options)
        assert relative_error(out[index], expected[0]) < TOLERANCES[q.dtype]
        torch.testing.assert_close(lse[index], expected_lse[0].float(), rtol=0, atol=1e-4)


@pytest.mark.parametrize("layout", ["plain", "indexed", "paged"])
@pytest.mark.parametrize(
    ("queries", "size", "splits"), [(1, 128, 0), (3, 64, 5), (20, 72, 1), (20, 64, 2), (2, 256, 40)], ids=str
)
def test_appending(device, layout, queries, size, splits):
    def random(*shape):
        return torch.randn(*shape, size, device=device, dtype=torch.bfloat16)

    def integers(values):
        return torch.as_tensor(values, dtype=torch.int32, device=device)

    q, fresh, full = random(3, queries, 4), random(2, 3, queries, 2), random(2, 3, CAPACITY, 2)
    for index, length in enumerate(LENGTHS):
        full[:, index, length:] = torch.nan
    places = torch.randperm(3 * 8 if layout == "paged" else 3) if layout != "plain" else torch.arange(3)
    options = {"indexed": {"cache_batch_idx": integers(places)}, "paged": {"block_table": integers(places).view(3, -1)}}
    caches = full.view(2, len(places), -1, 2, size)[:, places.argsort()]

    out, lse = kernels.flash_attn_with_kvcache(
        q,
        *caches,
        *fresh,
        cache_seqlens=integers(LENGTHS),
        causal=True,
        num_splits=splits,
        return_softmax_lse=True,
        **options.get(layout, {}),
    )
    for index, length in enumerate(LENGTHS):
        full[:, index, length : length + queries] = fresh[:, index]
    torch.testing.assert_close(caches[:, places].view_as(full), full, rtol=0, atol=0, equal_nan=True)
    assert_attends(out, lse, q, *full, [0] * 3, [length + queries for length in LENGTHS], causal=True)


@pytest.mark.parametrize("splits", [1, 3])
def test_padding_and_options(device, half, splits):
    q, keys, values = (torch.randn(3, rows, 2, 64, device=device, dtype=half) for rows in (2, CAPACITY, CAPACITY))
    lengths, pads = torch.tensor([LENGTHS, [0, 11, 36]], dtype=torch.int32, device=device)
    options = {"window_size": (70, 0), "softcap": 5.0, "alibi_slopes": torch.tensor([0.1, 0.02], device=device)}
    out, lse = kernels.flash_attn_with_kvcache(
        q,
        keys,
        values,
        cache_seqlens=lengths,
        cache_leftpad=pads,
        num_splits=splits,
        return_softmax_lse=True,
        **options,
    )
    assert_attends(out, lse, q, keys, values, pads.tolist(), LENGTHS, **options)


@pytest.mark.parametrize("length", [None, 100])
def test_one_length_for_all(device, length):
    q, keys, values = (torch.randn(1, rows, 1, 32, device=device).half() for rows in (1, 700, 700))
    out, lse = kernels.flash_attn_with_kvcache(q, keys, values, cache_seqlens=length, return_softmax_lse=True)
    assert_attends(out, lse, q, keys, values, [0], [length])


def test_a_full_cache_is_never_overrun(device, path):
    memory = torch.zeros(2, 1, 16, 1, 64, device=device, dtype=torch.float16)
    fresh, full = torch.ones_like(memory[0, :, :1]), torch.tensor([8], dtype=torch.int32, device=device)
    with pytest.raises(ValueError, match="cache_seqlens must lie from 0 to 7"):
        kernels.flash_attn_with_kvcache(fresh, *memory[:, :, :8], fresh, fresh, cache_seqlens=8)
    if path != "reference":
        kernels.flash_attn_with_kvcache(fresh, *memory[:, :, :8], fresh, fresh, cache_seqlens=full)
    assert not memory.any()
