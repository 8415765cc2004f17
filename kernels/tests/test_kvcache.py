import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import reference
from hipext_kernels._self_check import TOLERANCES, relative_error

pytestmark = pytest.mark.paths("attention_with_cache")

LENGTHS, CAPACITY = [0, 150, 37], 192


def assert_attends(out, lse, q, keys, values, starts, ends, lse_error=1e-4, **options):
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        inputs = q[index, None], keys[index, None, start:end], values[index, None, start:end]
        expected, expected_lse = reference.attention(*(x.double() for x in inputs), **options)
        assert relative_error(out[index], expected[0]) < TOLERANCES[q.dtype]
        torch.testing.assert_close(lse[index], expected_lse[0].float(), rtol=0, atol=lse_error)


@pytest.mark.parametrize("layout", ["plain", "indexed", "paged"])
@pytest.mark.parametrize(
    ("queries", "size", "splits"), [(1, 128, 0), (3, 64, 5), (20, 72, 1), (20, 59, 2), (2, 256, 40)], ids=str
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
@pytest.mark.parametrize("room", [700, 1700], ids=["short", "split"])
def test_one_length_for_all(device, length, room):
    q, keys, values = (torch.randn(1, rows, 1, 32, device=device).half() for rows in (1, room, room))
    out, lse = kernels.flash_attn_with_kvcache(q, keys, values, cache_seqlens=length, return_softmax_lse=True)
    assert_attends(out, lse, q, keys, values, [0], [length])


def test_a_length_on_the_host_that_does_not_fit_is_refused(device):
    caches = torch.zeros(2, 1, 8, 1, 64, device=device, dtype=torch.float16)
    fresh = torch.ones_like(caches[0, :, :1])
    kernels.flash_attn_with_kvcache(fresh, *caches, fresh, fresh, cache_seqlens=7)
    with pytest.raises(ValueError, match="cache_seqlens must lie from 0 to 7"):
        kernels.flash_attn_with_kvcache(fresh, *caches, fresh, fresh, cache_seqlens=8)


@pytest.mark.parametrize(("queries", "splits"), [(2, 1), (2, 3), (40, 1)], ids=["decoding", "split", "prefill"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("cache_seqlens", [30, 47]),
        ("cache_seqlens", [30, -1]),
        ("cache_seqlens", [30, 2**31 - 1]),
        ("cache_batch_idx", [0, 2]),
        ("cache_batch_idx", [0, -1]),
        ("cache_leftpad", [0, 49]),
        ("cache_leftpad", [0, -1]),
        ("block_table", [[0, 1, 2], [3, 6, 5]]),
        ("block_table", [[0, 1, 2], [3, -1, 5]]),
    ],
    ids=str,
)
def test_a_sequence_outside_its_cache_gets_nan_and_writes_nothing(device, path, name, values, queries, splits):
    """The first sequence fits, and the second does not. The caches lie in the middle of `memory`."""
    q, k, v = (torch.randn(2, rows, 1, 64, device=device).half() for rows in (queries, 2, 2))
    memory = torch.randn(2, 4, 48, 1, 64, device=device).half()
    expected = memory.clone()
    expected[0, 1, 30:32], expected[1, 1, 30:32] = k[0], v[0]
    caches = memory[:, 1:3].view(2, 6, 16, 1, 64) if name == "block_table" else memory[:, 1:3]
    places = {"cache_seqlens": [30, 30], name: values}
    options = {name: torch.tensor(values, dtype=torch.int32, device=device) for name, values in places.items()}

    def attend():
        return kernels.flash_attn_with_kvcache(q, *caches, k, v, num_splits=splits, return_softmax_lse=True, **options)

    if path == "reference":
        with pytest.raises(ValueError, match=f"{name} must lie from 0"):
            attend()
        return
    out, lse = attend()
    assert out[1].isnan().all()
    assert lse[1].isnan().all()
    assert_attends(out, lse, q, *expected[:, 1:], [0], [32])
    assert torch.equal(memory, expected)


def test_pages_that_no_query_sees_may_be_missing(device):
    q, keys, values = (torch.randn(1, rows, 1, 64, device=device).half() for rows in (1, 64, 64))
    table = torch.tensor([[-1, 1, 2, 99]], dtype=torch.int32, device=device)
    pages = (cache.view(4, 16, 1, 64) for cache in (keys, values))
    options = {"cache_seqlens": 48, "block_table": table, "window_size": (31, 0), "return_softmax_lse": True}
    assert_attends(*kernels.flash_attn_with_kvcache(q, *pages, **options), q, keys, values, [16], [48])


def test_a_query_beyond_the_rotary_tables(device, path):
    q, fresh, *caches = (torch.randn(2, rows, 1, 64, device=device).half() for rows in (3, 1, 8, 8))
    tables, lengths = torch.rand(2, 8, 32, device=device).half(), torch.tensor([5, 6], device=device).int()
    if path == "reference":
        with pytest.raises(ValueError, match="positions in rotary_cos must lie from 0 to 7"):
            kernels.flash_attn_with_kvcache(q, *caches, fresh, fresh, *tables, lengths, causal=True)
        return
    out = kernels.flash_attn_with_kvcache(q, *caches, fresh, fresh, *tables, lengths, causal=True)
    assert out[0].isfinite().all()
    assert out[1].isnan().all()


def turned(x, angles, interleaved):
    """A rotary embedding, as a product of complex numbers."""
    pairs, result = angles.shape[-1], x.double()
    first = torch.arange(pairs) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    product = torch.complex(result[..., first], result[..., second]) * angles.unsqueeze(-2)
    result[..., first], result[..., second] = product.real, product.imag
    return result.to(x.dtype)


@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
@pytest.mark.parametrize("interleaved", [False, True], ids=["halves", "interleaved"])
@pytest.mark.parametrize(("size", "pairs", "queries", "appended"), [(64, 32, 3, 3), (59, 10, 4, 2)], ids=str)
def test_a_rotary_embedding(device, size, pairs, queries, appended, interleaved, causal):
    def random(rows, heads):
        return torch.randn(3, rows, heads, size, device=device, dtype=torch.float16)

    q, k, v, keys, values = (
        random(queries, 2),
        random(appended, 1),
        random(appended, 1),
        random(CAPACITY, 1),
        random(CAPACITY, 1),
    )
    radians, lengths = 7 * torch.rand(CAPACITY, pairs, device=device), torch.tensor(LENGTHS, device=device)
    cos, sin = radians.cos().half(), radians.sin().half()
    angles, positions = torch.complex(cos.double(), sin.double()), lengths[:, None] + torch.arange(queries).to(device)
    expected_keys = keys.clone()
    for index, rows in enumerate(positions[:, :appended]):
        expected_keys[index, rows] = turned(k[index], angles[rows], interleaved)

    options = {"causal": causal, "rotary_interleaved": interleaved, "return_softmax_lse": True}
    out, lse = kernels.flash_attn_with_kvcache(q, keys, values, k, v, cos, sin, lengths.int(), **options)
    torch.testing.assert_close(keys, expected_keys)
    q = turned(q, angles[positions if causal else positions[:, :1]], interleaved)
    ends = [length + appended for length in LENGTHS]
    assert_attends(out, lse, q, keys, values, [0] * 3, ends, lse_error=1e-3, causal=causal)


def test_appending_to_a_strided_cache_loses_nothing(device, path):
    keys, values = torch.zeros(2, 1, 8, 1, 128, device=device, dtype=torch.float16)[..., ::2]
    fresh = torch.ones_like(keys[:, :1])
    if path == "reference":
        kernels.flash_attn_with_kvcache(fresh, keys, values, fresh, fresh, cache_seqlens=3)
        assert keys[:, 3].eq(1).all()
    else:
        with pytest.raises(ValueError, match="must be contiguous and start on 16 bytes"):
            kernels.flash_attn_with_kvcache(fresh, keys, values, fresh, fresh, cache_seqlens=3)
