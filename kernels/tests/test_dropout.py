"""Attention's dropout: its mask, and what keeps the mask the same when it must be."""

from functools import partial

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import reference
from hipext_kernels._dropout import kept_weights
from torch.utils.checkpoint import checkpoint

RATE = 0.3
dropped = partial(kernels.flash_attn_func, dropout_p=RATE)
on_each_path = pytest.mark.paths("attention")
not_on_hopper = pytest.mark.declined_by("hopper")


def qkv(device, size=64, queries=40, keys=70):
    shapes = (2, queries, 2, size), (2, keys, 1, size), (2, keys, 1, size)
    return [torch.randn(shape, device=device, dtype=torch.float16, requires_grad=True) for shape in shapes]


def seeded(function):
    def call(*inputs):
        torch.manual_seed(5)
        return function(*inputs)

    return call


def with_gradients(function, inputs):
    out = function(*inputs)
    return out, *torch.autograd.grad(out.square().sum(), inputs)


@on_each_path
@not_on_hopper
@pytest.mark.parametrize(
    ("size", "queries", "options"),
    [(64, 40, {}), (128, 3, {"causal": True}), (250, 20, {"softcap": 3.0, "window_size": (30, 5)})],
    ids=["plain", "causal", "softcap"],
)
def test_both_passes_use_the_mask_that_is_returned(agree, device, size, queries, options):
    inputs = qkv(device, size, queries)
    mask = seeded(partial(dropped, return_attn_probs=True, **options))(*inputs)[2] >= 0
    assert 0.6 < mask.float().mean() < 0.8
    exact = partial(reference.attention, dropout_p=RATE, dropout_mask=mask, **options)
    agree(seeded(partial(dropped, **options)), lambda *x: exact(*x)[0], *inputs)


@on_each_path
@not_on_hopper
def test_packed_sequences_drop_as_a_batch_does(agree, device):
    inputs = qkv(device)
    mask = seeded(partial(dropped, return_attn_probs=True))(*inputs)[2] >= 0
    cu_q, cu_k = torch.tensor([[0, 40, 80], [0, 70, 140]], dtype=torch.int32, device=device)

    def packed(*inputs):
        out = kernels.flash_attn_varlen_func(*(x.flatten(0, 1) for x in inputs), cu_q, cu_k, 40, 70, RATE)
        return out.view(inputs[0].shape)

    agree(seeded(packed), lambda *x: reference.attention(*x, dropout_p=RATE, dropout_mask=mask)[0], *inputs)


def test_neighbours_and_seeds_are_independent(device):
    q = torch.empty(4, 256, 4, 8, device=device)
    masks = torch.stack([kept_weights(torch.tensor([seed], device=device), RATE, q, 256) for seed in (0, 1, 2**32)])
    noise = (masks.double() - (1 - RATE)) / (RATE * (1 - RATE)) ** 0.5
    five_sigma = 5 / noise.numel() ** 0.5
    assert noise.mean().abs() < five_sigma
    for dim in range(noise.dim()):
        assert (noise * noise.roll(1, dim)).mean().abs() < five_sigma, dim


def test_the_seed_decides(device):
    inputs = qkv(device)
    first, second = seeded(dropped)(*inputs), dropped(*inputs)
    assert torch.equal(first, seeded(dropped)(*inputs))
    assert not torch.equal(first, second)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_recomputes_the_same_mask(device, reentrant):
    inputs = qkv(device)
    expected = with_gradients(seeded(dropped), inputs)
    out = seeded(partial(checkpoint, dropped, use_reentrant=reentrant))(*inputs)
    out.square().sum().backward()
    torch.testing.assert_close((out, *(x.grad for x in inputs)), expected, rtol=1e-2, atol=1e-3)


@on_each_path
@not_on_hopper
def test_a_checkpoint_around_the_first_call_of_all(device):
    """The first call finds no plan, and its recomputation does."""
    inputs = qkv(device)
    found = with_gradients(seeded(partial(checkpoint, dropped, use_reentrant=False)), inputs)
    torch.testing.assert_close(found, with_gradients(seeded(dropped), inputs), rtol=1e-2, atol=1e-3)


def test_compiled_passes_share_their_mask(device):
    """The output is linear in v, so its product with any tensor equals that of v and v's gradient."""
    q, k, v = qkv(device, size=59)
    compiled = torch.compile(
        lambda v: dropped(q, k, v), fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    out = compiled(v)
    [grad_v] = torch.autograd.grad(out, v, out.detach())
    torch.testing.assert_close((grad_v.float() * v).sum(), out.float().square().sum(), rtol=2e-3, atol=0)
    assert not torch.equal(out, compiled(v))


@pytest.mark.gpu
def test_each_replay_of_a_graph_drops_anew(device):
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs = qkv(device)
        expected = with_gradients(seeded(dropped), inputs), with_gradients(dropped, inputs)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
            replayed = with_gradients(dropped, inputs)
        torch.manual_seed(5)
        for results in expected:
            graph.replay()
            torch.testing.assert_close(replayed, results, rtol=1e-2, atol=1e-3)
