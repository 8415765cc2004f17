"""A call that finds a plan skips the full checks, whatever its lengths. It must be treated as a first call would be."""

from collections import defaultdict
from functools import partial
from itertools import product
from unittest.mock import Mock

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import _attention, _dispatch, _gpu, reference
from hipext_kernels._attention_arguments import Call
from hipext_kernels._self_check import gptq_weights
from torch.autograd import forward_ad

pytestmark = pytest.mark.interface

HOPPER = _gpu.Gpu("9.0", frozenset({"_C", "_tensor_core"}), multiprocessors=132)
SCORES = -1, -1, 0.125, 0.0


def examples(n):
    """The arguments of every operator, as a model would pass them with a length or a batch of n."""
    half, single, words = (
        partial(torch.empty, device="meta", dtype=dtype) for dtype in (torch.float16, torch.float32, torch.int32)
    )
    weights, x = (words(16, 8192), words(2, 1024), half(2, 8192)), half(n, 40)
    steps, state = [half(2, n, 3, 64)] * 6, single(2, 3, 64, 64)
    q, k, lse, seed = half(1, n, 4, 64), half(1, n + 7, 2, 64), single(1, 4, n), words(1).long()
    plain = q, k, k, None, None, None, 0, 0, *SCORES, False
    packed = q, k, k, words(n + 1), words(n + 1), single(n, 4), n, n, *SCORES, False
    pages, table = half(n + 9, 16, 2, 64), words(n, n + 2)
    cache, token, fresh, angles = half(n, n + 7, 2, 64), half(n, 1, 4, 64), half(n, 1, 2, 64), half(n + 7, 32)
    in_cache = token, cache, cache, fresh, fresh, words(n), None, words(n), None, single(4), *SCORES, 0
    in_pages = token, pages, pages, None, None, words(n), None, None, table, None, *SCORES, 0
    return [
        ("softmax", (x,)),
        ("softmax_backward", (x, x)),
        ("layer_norm", (x, half(40), half(40), 1e-5)),
        ("layer_norm_backward", (x, x, half(40), single(n, 2), True)),
        ("amax", (x,)),
        ("linear", (x, half(8, 40), half(8), "relu")),
        ("gptq_dequantize", (*weights, words(128), "gptq")),
        ("gptq_gemm", (half(n, 128), *weights, None, half(8192), "gptq")),
        ("gptq_gemm", (half(1, n, 128), *weights, words(128), None, "gptq")),
        ("rwkv7", (*steps, state)),
        ("rwkv7_backward", (*steps, state, steps[0], state)),
        ("attention", (*plain, 0.0, None, None)),
        ("attention", (*packed, 0.5, seed, None)),
        ("attention", (q, pages, pages, *packed[3:], 0.0, None, table)),
        ("attention_backward", (*plain, q, lse, q, 0.0, None)),
        ("attention_backward", (*packed, q, lse, q, 0.5, seed)),
        ("attention_with_cache", (*in_cache, angles, angles, True)),
        ("attention_with_cache", (*in_pages, None, None, True)),
    ]


def other_shapes(shape):
    yield from (shape[1:], (*shape, 1))
    for index, size in enumerate(shape):
        for other in (0, 1, size - 1, size + 1, 2 * size, 2**29 + 1):
            yield *shape[:index], other, *shape[index + 1 :]


def variants(arguments):
    """With one argument changed, and with all changed that share its tensor."""
    for index, argument in enumerate(arguments):
        if isinstance(argument, torch.Tensor):
            for other in map(argument.new_empty, other_shapes(argument.shape)):
                yield *arguments[:index], other, *arguments[index + 1 :]
                yield tuple(other if one is argument else one for one in arguments)
        elif type(argument) is int:
            yield *arguments[:index], -5, *arguments[index + 1 :]


def treatment(operator, arguments, quick_shapes):
    """The path that the full checks lead to."""
    try:
        outputs = _dispatch._as_tuple(operator._outputs(*arguments))
    except ValueError:
        return "refused"
    assert tuple(output.shape for output in outputs) == quick_shapes
    return operator._choose(HOPPER, arguments)


def test_calls_that_share_a_signature_would_be_treated_alike(monkeypatch):
    monkeypatch.setattr(_gpu, "gpu_of", lambda device: HOPPER)
    monkeypatch.setattr(_gpu, "_hopper_was_built", lambda: True)
    calls = [
        call
        for n in [*range(1, 70), 128, 129, 256, 257, 288, 384, 385, 512, 513, 5000, 2**16 - 1, 2**16]
        for call in examples(n)
    ]
    calls += [(name, variant) for name, arguments in examples(20) for variant in variants(arguments)]
    assert {name for name, _ in calls} == set(_dispatch._operators)
    treatments = defaultdict(set)
    for name, arguments in calls:
        operator = _dispatch._operators[name]
        if inspected := operator._inspect(arguments):
            signature, shapes = inspected
            treatments[name, signature].add(treatment(operator, arguments, shapes))
    assert {key: found for key, found in treatments.items() if len(found) > 1} == {}


def test_the_shortcut_takes_the_operators_path_at_every_length(monkeypatch):
    monkeypatch.setattr(_gpu, "gpu_of", lambda device: HOPPER)
    monkeypatch.setattr(_gpu, "_hopper_was_built", lambda: True)
    monkeypatch.setattr(_dispatch, "launchers", Mock())
    taken = set()
    for batch, queries, keys, k_heads, size in product((2, 0), (20, 9, 8, 1, 0), (30, 0), (2, 4), (64, 32)):
        q, k = (torch.empty(batch, *sizes, size).half() for sizes in [(queries, 4), (keys, k_heads)])
        kernels.flash_attn_func(q, k, k, softmax_scale=0.125)
        expected = _attention.FORWARD._choose(HOPPER, (q, k, k, None, None, None, 0, 0, *SCORES, False)).name
        assert kernels.last_path("attention") == expected
        taken.add(expected)
    assert taken == {"hopper", "portable"}


@pytest.mark.paths("attention")
def test_a_plain_batch_with_a_plan_is_still_checked(device):
    q = torch.randn(1, 20, 2, 64, device=device).half()
    for _ in range(2):
        kernels.flash_attn_func(q, q, q)
    for wrong, error in [(q.bfloat16(), TypeError), (q.to("meta"), (ValueError, RuntimeError)), (q[:, 1:], ValueError)]:
        for k, v in [(wrong, q), (q, wrong)]:
            with pytest.raises(error):
                kernels.flash_attn_func(q, k, v)
    too_long = q[:, :1].expand(1, 2**29 + 1, 2, 64)
    for wrong in (q[0], q[..., :32], q.repeat(2, 1, 1, 1), q.repeat(1, 1, 2, 1), too_long):
        with pytest.raises(ValueError, match=r"must|at most"):
            kernels.flash_attn_func(q, wrong, wrong)


@pytest.mark.paths("attention")
def test_keys_that_grow_share_one_plan(agree, device, path):
    q = torch.randn(1, 20, 4, 64, device=device, dtype=torch.bfloat16)
    for keys in (20, 21, 70):
        k, v = torch.randn(2, 1, keys, 2, 64, device=device, dtype=torch.bfloat16)
        agree(kernels.flash_attn_func, lambda *x: reference.attention(*x)[0], q, k, v)
    assert len(_attention.FORWARD._plans) == (path != "reference")
    assert torch.equal(kernels.flash_attn_func(q, k, v), kernels.flash_attn_func(q, k, v, return_attn_probs=True)[0])


@pytest.mark.paths("attention")
@pytest.mark.declined_by("hopper")
def test_the_shortcut_drops_what_the_operator_drops(device):
    inputs = [x.requires_grad_() for x in torch.randn(3, 1, 40, 2, 64, device=device).half()]

    def step(**options):
        torch.manual_seed(1)
        result = kernels.flash_attn_func(*inputs, dropout_p=0.3, **options)
        out = result[0] if options else result
        return out, *(torch.autograd.grad(out, inputs, out) if out.requires_grad else ())

    expected = step(return_attn_probs=True)
    for _ in range(3):
        torch.testing.assert_close(step(), expected)
    with torch.no_grad():
        assert torch.equal(step()[0], expected[0])


def test_lengths_are_no_part_of_a_signature():
    for (name, first), (_, second) in zip(examples(2000), examples(2001), strict=True):
        inspect = _dispatch._operators[name]._inspect
        assert inspect(first)[0] == inspect(second)[0], name


@pytest.mark.paths("attention")
def test_training_with_changing_lengths_makes_one_plan(agree, device, path):
    for batch, length in [(1, 20), (1, 21), (2, 35)]:
        inputs = torch.randn(3, batch, length, 2, 64, device=device, dtype=torch.bfloat16)
        agree(kernels.flash_attn_func, lambda *x: reference.attention(*x)[0], *inputs)
    for name in ("attention", "attention_backward"):
        assert len(_dispatch._operators[name]._plans) == (path != "reference")


@pytest.mark.parametrize("return_attn_probs", [False, True], ids=["shortcut", "operator"])
def test_a_backward_pass_follows_torchs_deterministic_mode(device, monkeypatch, return_attn_probs):
    q, asked = torch.randn(1, 40, 2, 64, device=device, dtype=torch.bfloat16, requires_grad=True), []

    def loss():
        result = kernels.flash_attn_func(q, q, q, return_attn_probs=return_attn_probs)
        return (result[0] if return_attn_probs else result).sum()

    def note(method, *arguments):
        asked.append(arguments[1] if isinstance(arguments[0], _dispatch.Plan) else arguments)
        return method(*arguments)

    for _ in range(3):
        loss().backward()
    for name in ("call", "launch"):  # The operator's way, and the shortcut's.
        monkeypatch.setattr(_attention.BACKWARD, name, partial(note, getattr(_attention.BACKWARD, name)))
    torch.use_deterministic_algorithms(True)
    try:
        loss().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    assert [Call(*arguments[:13]).deterministic for arguments in asked] == [True]
    assert kernels.last_path("attention_backward") != "hopper"


def test_a_backward_pass_chooses_its_path_when_it_runs(device):
    q = torch.randn(1, 40, 2, 64, device=device, dtype=torch.bfloat16, requires_grad=True)
    for path in 3 * kernels.paths("attention_backward", device):
        out = kernels.flash_attn_func(q, q, q)
        with kernels.force_path(path):
            out.sum().backward()
        assert kernels.last_path("attention_backward") == path


@pytest.mark.paths("gptq_gemm")
def test_a_planned_call_keeps_autograds_checks(device):
    weights, x = gptq_weights(128, 32, 1, torch.float16, device), torch.ones(3, 128, device=device).half()
    first, second = (kernels.gptq_gemm(x.requires_grad_(), *weights) for _ in range(2))
    assert torch.equal(*(torch.autograd.grad(y.sum(), x, retain_graph=True)[0] for y in (first, second)))
    weights[0].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        second.sum().backward()


@pytest.mark.paths("softmax")
def test_a_tangent_is_refused_and_not_dropped(device):
    x = torch.randn(3, 8, device=device)
    with forward_ad.dual_level():
        kernels.softmax(x)
        with pytest.raises(NotImplementedError, match="no forward-mode derivatives"):
            kernels.softmax(forward_ad.make_dual(x, x))
