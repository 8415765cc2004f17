"""Inputs as training loops and servers make them: with padding that holds anything, outliers, threads and graphs."""

from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import reference
from hipext_kernels._self_check import TOLERANCES, gptq_weights, relative_error, rwkv7_inputs


def exact(q, k, v, **options):
    return reference.attention(q.double(), k.double(), v.double(), **options)[0]


def one_by_one(q, k, v, starts_q, starts_k):
    out = torch.zeros_like(q, dtype=torch.float64)
    for (a, b), (c, d) in zip(pairwise(starts_q), pairwise(starts_k), strict=True):
        out[a:b] = exact(q[None, a:b], k[None, c:d], v[None, c:d], causal=True)[0]
    return out


def assert_near(found, expected):
    assert relative_error(found, expected) < TOLERANCES[found.dtype]


@pytest.mark.paths("attention")
@pytest.mark.parametrize("size", [64, 128])
def test_nan_in_packed_rows_that_no_sequence_covers_reaches_nothing(device, size):
    q, grad, k, v = (torch.randn(60, heads, size, device=device).half() for heads in (2, 2, 1, 1))
    starts = [3, 30, 41, 41]
    wide = [x.double().requires_grad_() for x in (q, k, v)]
    expected = one_by_one(*wide, starts, starts)
    expected = expected, *torch.autograd.grad(expected, wide, grad.double())
    for x in (q, k, v, grad):
        x[:3] = x[41:] = torch.nan
    inputs, cu_seqlens = [x.requires_grad_() for x in (q, k, v)], torch.tensor(starts, device=device).int()
    out = kernels.flash_attn_varlen_func(*inputs, cu_seqlens, cu_seqlens, 4096, 4096, causal=True)
    for pair in zip((out, *torch.autograd.grad(out, inputs, grad)), expected, strict=True):
        assert_near(*pair)


@pytest.mark.gpu
@pytest.mark.paths("attention")
@pytest.mark.parametrize("longest", [1, 5, 300])
def test_a_graph_of_packed_sequences_follows_new_lengths(device, longest):
    q, k, v = (torch.randn(rows, heads, 64, device=device).half() for rows, heads in [(900, 8), (9000, 2), (9000, 2)])
    cu_q, cu_k = torch.zeros(2, 4, dtype=torch.int32, device=device)

    def attend():
        return kernels.flash_attn_varlen_func(q, k, v, cu_q, cu_k, longest, 3000, causal=True)

    assert not attend().any()
    if kernels.last_path("attention") == "reference":
        pytest.skip("the reference reads the lengths on the host")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = attend()
    for queries, keys in [([longest] * 3, [3000, 1777, 2999]), ([1, longest, 0], [1, 2500, 0])]:
        starts = [0, *accumulate(queries)], [0, *accumulate(keys)]
        cu_q[:], cu_k[:] = torch.tensor(starts, device=device)
        graph.replay()
        assert_near(out, one_by_one(q, k, v, *starts))


@pytest.mark.gpu
@pytest.mark.paths("attention")
def test_very_many_short_sequences(agree, device):
    starts = [0, *torch.randint(4, (300,)).cumsum(0).tolist()]
    cu_seqlens = torch.tensor(starts, device=device).int()
    longest = cu_seqlens.diff().max()  # A tensor, as some callers leave it.
    agree(
        lambda *x: kernels.flash_attn_varlen_func(*x, cu_seqlens, cu_seqlens, longest, longest, causal=True),
        lambda *x: one_by_one(*x, starts, starts),
        *torch.randn(3, starts[-1], 2, 64, device=device).bfloat16(),
    )


@pytest.mark.paths("attention")
@pytest.mark.parametrize("where", [0, 69], ids=["first", "last"])
def test_a_key_that_takes_all_attention_beside_scores_far_below_zero(device, half, where):
    q, k, v = torch.randn(3, 1, 70, 2, 64, device=device, dtype=half)
    q[..., 0], k[..., 0], k[:, where, 0, 0] = 60, -60, 60
    out = kernels.flash_attn_func(*(inputs := [x.requires_grad_() for x in (q, k, v)]), causal=True)
    wide = [x.detach().double().requires_grad_() for x in inputs]
    expected = exact(*wide, causal=True)
    assert_near(out, expected)
    *others, grad_v = torch.autograd.grad(out, inputs, out)
    assert_near(grad_v, torch.autograd.grad(expected, wide[2], out.double())[0])
    assert all(gradient.isfinite().all() for gradient in others)


@pytest.mark.paths("attention_with_cache")
def test_a_server_batch_with_free_slots_and_padding_that_holds_nan(device):
    """The caches have their heads first, as those of `transformers` do."""
    q, k, v = (torch.randn(3, 1, heads, 64, device=device).half() for heads in (4, 2, 2))
    caches = torch.randn(2, 3, 2, 80, 64, device=device).half().transpose(2, 3)
    spans = [(37, 70), (0, 0), (5, 5)]
    for index, (start, end) in enumerate(spans):
        caches[:, index, :start] = caches[:, index, end:] = torch.nan
    pads, lengths = torch.tensor(spans, device=device).int().T
    assert not kernels.flash_attn_with_kvcache(q, *caches, cache_seqlens=lengths, cache_leftpad=pads)[1:].any()
    out = kernels.flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=lengths, cache_leftpad=pads)
    for index, (start, end) in enumerate(spans):
        assert torch.equal(caches[:, index, end], torch.cat([k[index], v[index]]))
        assert_near(out[index], exact(q[index, None], *caches[:, index, None, start : end + 1])[0])


@pytest.mark.gpu
def test_a_graph_that_decodes_past_the_end_of_its_cache(device):
    q, k, v = torch.randn(3, 2, 1, 4, 128, device=device).bfloat16()
    caches = torch.randn(2, 2, 2048, 4, 128, device=device).bfloat16()
    lengths, before = torch.tensor([2046, 1000], device=device).int(), caches.clone()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = kernels.flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=lengths)
        lengths += 1
    for step in range(1, 5):
        graph.replay()
        assert out[0].isnan().all() if step > 2 else out[0].isfinite().all()
        assert_near(out[1:], exact(q[1:], *caches[:, 1:, : 1000 + step]))
    assert torch.equal(caches[:, :, :1000], before[:, :, :1000])


@pytest.mark.paths("gptq_gemm")
@pytest.mark.parametrize(
    ("rows", "width"), [(3, 32), (40, 32), pytest.param(250, 16288, marks=pytest.mark.gpu)], ids=str
)
def test_massive_activations_beside_a_row_of_nan(device, half, rows, width):
    weights, x = gptq_weights(256, width, 2, half, device), torch.randn(rows, 256, device=device, dtype=half)
    x[0, 5], x[1] = 30_000, torch.nan
    y, expected = kernels.gptq_gemm(x, *weights), reference.gptq_gemm(x.double(), *weights)
    assert_near(y[0], expected[0])
    assert y[1].isnan().all()
    assert_near(y[2:], expected[2:])


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["attention", "cache", "gptq_gemm", "rwkv7", "softmax"])
def test_the_first_call_of_a_new_thread(device, name):
    """A server's worker may not have used the GPU yet, so the driver knows no context for it."""
    q, weights = torch.randn(2, 200, 2, 64, device=device).half(), gptq_weights(128, 32768, 1, torch.float16, device)
    steps = rwkv7_inputs((1, 40, 2), torch.float16, device)
    function = {
        "attention": lambda: kernels.flash_attn_func(q, q, q),
        "cache": lambda: kernels.flash_attn_with_kvcache(q[:, :1], q, q),
        "gptq_gemm": lambda: kernels.gptq_gemm(q.flatten(2), *weights),
        "rwkv7": lambda: kernels.rwkv7(*steps)[0],
        "softmax": lambda: kernels.softmax(q),
    }[name]
    expected = function().clone()  # That leaves free memory, so the thread's allocation needs no call of the driver.
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(function).result(), expected)
