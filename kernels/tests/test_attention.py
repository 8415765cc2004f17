from functools import partial
from itertools import accumulate, pairwise

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import reference
from hipext_kernels._self_check import TOLERANCES, errors, relative_error
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

pytestmark = pytest.mark.paths("attention")


def qkv(batch, queries, keys, heads, key_heads, size, dtype, device):
    shapes = [(batch, queries, heads, size), *2 * [(batch, keys, key_heads, size)]]
    return [torch.randn(shape, device=device, dtype=dtype) for shape in shapes]


def exact(**options):
    return lambda q, k, v: reference.attention(q, k, v, **options)[0]


def in_torch(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0, alibi_slopes=None):
    """torch's own operators in the inputs' precision: the yardstick for errors."""
    k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * (q.shape[3] ** -0.5 if softmax_scale is None else softmax_scale)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    queries, keys = scores.shape[2:]
    ahead = (torch.arange(keys) - torch.arange(queries)[:, None] + queries - keys).to(q.device)
    if alibi_slopes is not None:
        scores = scores - (alibi_slopes[..., None, None] * ahead.abs()).to(q.dtype)
    before, after = window_size[0], 0 if causal else window_size[1]
    hidden = (ahead < -before) & (before >= 0) | (ahead > after) & (after >= 0)
    blind = hidden.all(-1, keepdim=True)
    return torch.einsum("bhqk,bkhd->bqhd", scores.masked_fill(hidden & ~blind, -torch.inf).softmax(-1) * ~blind, v)


def assert_as_good_as_torch(inputs, **options):
    ours = errors(partial(kernels.flash_attn_func, **options), exact(**options), *inputs)
    theirs = errors(partial(in_torch, **options), exact(**options), *inputs)
    assert all(error <= 2 * limit < 0.1 for error, limit in zip(ours, theirs, strict=True)), (ours, theirs)


@pytest.mark.declined_by("hopper", when=lambda shape, **_: not 32 < shape[-1] <= 128)
@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
@pytest.mark.parametrize(
    "shape",
    [
        (2, 3, 5, 2, 2, 8),
        (1, 70, 131, 4, 2, 64),
        (1, 140, 67, 2, 1, 128),
        (2, 33, 33, 1, 1, 59),
        (1, 35, 70, 1, 1, 203),
        (1, 75, 140, 2, 1, 88),
    ],
    ids=str,
)
def test_shapes(device, half, shape, causal):
    assert_as_good_as_torch(qkv(*shape, half, device), causal=causal)


@pytest.mark.gpu
@pytest.mark.declined_by("hopper", when=lambda shape, **_: shape[-1] > 128)
@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
@pytest.mark.parametrize(
    "shape",
    [
        (3, 1100, 1100, 12, 12, 128),
        (3, 1000, 1501, 12, 3, 64),
        (2, 900, 300, 20, 1, 96),
        (1, 1, 2000, 3, 3, 40),
        (11, 570, 1900, 12, 4, 64),
        (7, 600, 600, 11, 11, 64),
        (2, 700, 1100, 6, 2, 256),
    ],
    ids=str,
)
def test_many_blocks(device, half, shape, causal):
    inputs = qkv(*shape, half, device)
    assert_as_good_as_torch(inputs, causal=causal)
    assert_as_good_as_torch(inputs, causal=causal, window_size=(300, 77))


@pytest.mark.parametrize("shape", [(1, 100, 100, 4, 2, 64), (1, 40, 150, 2, 2, 128)], ids=str)
def test_against_torchs_fused_attention(device, half, shape):
    def fused(q, k, v):
        mask = causal_lower_right(q.shape[1], k.shape[1])
        k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
        return scaled_dot_product_attention(*(x.transpose(1, 2) for x in (q, k, v)), mask).transpose(1, 2)

    inputs = qkv(*shape, half, device)
    ours, theirs = (
        errors(f, exact(causal=True), *inputs) for f in (partial(kernels.flash_attn_func, causal=True), fused)
    )
    assert all(error <= 2 * limit < 0.02 for error, limit in zip(ours, theirs, strict=True)), (ours, theirs)


@pytest.mark.declined_by("hopper", when=lambda options, **_: set(options) - {"window_size", "causal"})
@pytest.mark.parametrize(
    "options",
    [
        {"window_size": (20, 3)},
        {"window_size": (-1, 10)},
        {"window_size": (1, -1), "causal": True},
        {"softcap": 2.0},
        {"softmax_scale": -0.2},
        {"alibi_slopes": (2,), "causal": True},
        {"alibi_slopes": (2, 2), "softcap": 30.0, "window_size": (40, 40)},
    ],
    ids=lambda options: "-".join(options),
)
def test_options(device, options):
    if "alibi_slopes" in options:
        options = options | {"alibi_slopes": torch.rand(options["alibi_slopes"], device=device) / 4}
    assert_as_good_as_torch(qkv(2, 90, 75, 2, 1, 40, torch.float16, device), **options)


@pytest.mark.declined_by("hopper")
@pytest.mark.parametrize("size", [136, 256])
def test_large_heads_and_the_log_sum_exp(device, half, size):
    q, k, v = qkv(1, 70, 50, 2, 1, size, half, device)
    out, lse, _ = kernels.flash_attn_func(q, k, v, causal=True, return_attn_probs=True)
    expected, expected_lse = reference.attention(q.double(), k.double(), v.double(), causal=True)
    assert relative_error(out, expected) < TOLERANCES[half]
    assert lse[:, :, :20].isposinf().all()
    torch.testing.assert_close(lse, expected_lse.float(), rtol=0, atol=1e-4)


@pytest.mark.declined_by("hopper")
def test_options_where_two_waves_share_their_scores(device):
    options = {"alibi_slopes": torch.tensor([0.1], device=device), "softcap": 5.0, "window_size": (20, 9)}
    assert_as_good_as_torch(qkv(1, 40, 70, 1, 1, 256, torch.float16, device), **options)


def test_strided_input(device):
    packed = torch.randn(2, 50, 3, 2, 64, device=device, dtype=torch.bfloat16)
    q, k, v = packed.unbind(2)
    assert_as_good_as_torch([q, k.transpose(1, 2).contiguous().transpose(1, 2), v])
    assert_as_good_as_torch([q[..., 1:41], k[:1, ..., :40].expand(2, -1, -1, -1), v[..., 24:]])


@pytest.mark.declined_by("hopper")
@pytest.mark.parametrize("shape", [(0, 4, 4), (2, 0, 4), (2, 4, 0)], ids=str)
def test_empty_input(device, shape):
    inputs = [x.requires_grad_() for x in qkv(*shape, 2, 1, 64, torch.float16, device)]
    out = kernels.flash_attn_func(*inputs)
    assert out.shape == inputs[0].shape
    assert not any(x.any() for x in (out, *torch.autograd.grad(out.sum(), inputs)))


@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
@pytest.mark.parametrize(("heads", "size"), [(2, 64), (2, 128), pytest.param(20, 64, marks=pytest.mark.gpu)])
def test_packed_sequences(agree, device, causal, heads, size):
    starts = [[0, *accumulate(lengths)] for lengths in ([3, 0, 130, 5, 17], [40, 7, 131, 0, 2])]
    inputs = [x[0] for x in qkv(1, starts[0][-1], starts[1][-1], heads, 1, size, torch.float16, device)]
    cu_q, cu_k = torch.tensor(starts, dtype=torch.int32, device=device)

    def packed(q, k, v):
        return kernels.flash_attn_varlen_func(q, k, v, cu_q, cu_k, 130, 131, causal=causal)

    def one_by_one(q, k, v):
        spans = zip(*map(pairwise, starts), strict=True)
        return torch.cat(
            [exact(causal=causal)(q[None, a:b], k[None, c:d], v[None, c:d])[0] for (a, b), (c, d) in spans]
        )

    agree(packed, one_by_one, *inputs)
    clean = packed(*inputs)
    inputs[2][40:47] = torch.nan
    assert torch.equal(packed(*inputs), clean), "one sequence's NaN reached another"


@pytest.mark.parametrize("starts", [([2, 9, 30], [5, 25, 26]), ([0, 0], [0, 0]), ([7], [7])], ids=str)
def test_packed_rows_that_no_sequence_covers_are_zero(agree, device, starts):
    inputs = [x[0] for x in qkv(1, 50, 45, 2, 1, 64, torch.float16, device)]
    cu_q, cu_k = torch.tensor(starts, dtype=torch.int32, device=device)

    def one_by_one(q, k, v):
        out = 0 * q
        for (a, b), (c, d) in zip(*map(pairwise, starts), strict=True):
            out[a:b] = exact()(q[None, a:b], k[None, c:d], v[None, c:d])[0]
        return out

    agree(lambda *x: kernels.flash_attn_varlen_func(*x, cu_q, cu_k, 21, 20), one_by_one, *inputs)
    lse = kernels.flash_attn_varlen_func(*inputs, cu_q, cu_k, 21, 20, return_attn_probs=True)[1]
    assert not lse[:, : starts[0][0]].any()
    assert not lse[:, starts[0][-1] :].any()


@pytest.mark.parametrize("side", ["q", "k"])
@pytest.mark.parametrize("wrong", [[0, 30, 41], [-1, 20, 40], [0, 20, 10]], ids=str)
def test_starts_that_do_not_fit_give_nan(device, path, side, wrong):
    inputs = [x[0].requires_grad_() for x in qkv(1, 40, 40, 2, 1, 64, torch.float16, device)]
    starts = [wrong if name == side else [0, 20, 40] for name in "qk"]
    arguments = *inputs, *torch.tensor(starts, dtype=torch.int32, device=device), 30, 30
    if path == "reference":
        with pytest.raises(ValueError, match=f"cu_seqlens_{side} goes from"):
            kernels.flash_attn_varlen_func(*arguments)
        return
    out = kernels.flash_attn_varlen_func(*arguments)
    assert all(x.isnan().all() for x in (out, *torch.autograd.grad(out, inputs, torch.ones_like(out))))


@pytest.mark.parametrize(("longest_q", "longest_k"), [(20, 31), (31, 20)])
def test_a_sequence_longer_than_promised_spoils_only_what_it_must(device, path, longest_q, longest_k):
    inputs = [x[0].requires_grad_() for x in qkv(1, 40, 40, 2, 1, 64, torch.float16, device)]
    starts = torch.tensor([0, 31, 40], dtype=torch.int32, device=device)
    expected = kernels.flash_attn_varlen_func(*inputs, starts, starts, 31, 31).detach()
    out = kernels.flash_attn_varlen_func(*inputs, starts, starts, longest_q, longest_k)
    if path != "reference":  # That does not depend on the promise.
        expected[longest_q:31] = torch.nan
        assert all(x.isnan().all() for x in torch.autograd.grad(out, inputs, torch.ones_like(out)))
    torch.testing.assert_close(out, expected, equal_nan=True)


@pytest.mark.declined_by("hopper")
@pytest.mark.parametrize("size", [64, 96])
def test_a_deterministic_backward_pass(agree, device, size):
    inputs = [
        x.requires_grad_() for x in qkv(1, 40, 2000 if device == "cuda" else 300, 2, 2, size, torch.bfloat16, device)
    ]
    function = partial(kernels.flash_attn_func, deterministic=True)
    agree(function, exact(), *inputs)
    first, second = (torch.autograd.grad(function(*inputs).square().sum(), inputs) for _ in range(2))
    assert all(map(torch.equal, first, second))


def test_one_query_with_its_keys_split(device, half):
    assert_as_good_as_torch(qkv(1, 1, 1600 if device == "cuda" else 800, 4, 1, 64, half, device))


def test_tensors_that_hold_q_k_and_v_together(agree, device):
    packed = torch.randn(2, 20, 3, 2, 40, device=device, dtype=torch.float16)
    q, kv = packed[:, :, 0], packed[:, :, 1:]
    starts, expected = torch.tensor([0, 20, 40], dtype=torch.int32, device=device), exact(causal=True)

    def varlen_qkv(qkv):
        return kernels.flash_attn_varlen_qkvpacked_func(qkv.flatten(0, 1), starts, 20, causal=True).view(q.shape)

    def varlen_kv(q, kv):
        inputs = q.flatten(0, 1), kv.flatten(0, 1), starts, starts, 20, 20
        return kernels.flash_attn_varlen_kvpacked_func(*inputs, causal=True).view(q.shape)

    for function in (partial(kernels.flash_attn_qkvpacked_func, causal=True), varlen_qkv):
        agree(function, lambda qkv: expected(*qkv.unbind(2)), packed)
    for function in (partial(kernels.flash_attn_kvpacked_func, causal=True), varlen_kv):
        agree(function, lambda q, kv: expected(q, *kv.unbind(2)), q, kv)


@pytest.mark.declined_by("hopper")
@pytest.mark.parametrize(("queries", "page_size"), [([1, 0, 2], 16), ([40, 3, 9], 24)], ids=str)
def test_packed_sequences_with_a_paged_cache(device, queries, page_size):
    keys, starts = [90, 7, 33], [0, *accumulate(queries)]
    q, k, v = qkv(3, 40, 96, 2, 1, 64, torch.float16, device)
    for index, length in enumerate(keys):
        k[index, length:] = v[index, length:] = torch.nan
    table = torch.randperm(3 * 96 // page_size, device=device)
    caches = [x.view(-1, page_size, 1, 64)[table.argsort()] for x in (k, v)]
    cu_q, cu_k = torch.tensor([starts, [0, *accumulate(keys)]], dtype=torch.int32, device=device)
    q = q.flatten(0, 1)[: starts[-1]].requires_grad_()

    out = kernels.flash_attn_varlen_func(
        q, *caches, cu_q, cu_k, max(queries), max(keys), causal=True, block_table=table.int().view(3, -1)
    )
    expected = [
        exact(causal=True)(*(x[None].double() for x in (q[a:b], k[i, : keys[i]], v[i, : keys[i]])))[0]
        for i, (a, b) in enumerate(pairwise(starts))
    ]
    assert relative_error(out, torch.cat(expected)) < TOLERANCES[q.dtype]
    with pytest.raises(NotImplementedError, match="block_table has no backward pass"):
        out.sum().backward()
