import math

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import _gpu, reference
from hipext_kernels._self_check import errors, relative_error, rwkv7_inputs

pytestmark = [
    pytest.mark.paths("rwkv7"),
    pytest.mark.declined_by("chunked", when=lambda dtype=torch.bfloat16, **_: dtype not in chunked_dtypes()),
]


def chunked_dtypes():
    """Of the backward pass. The forward pass takes fp16 on every GPU."""
    gpu = _gpu.gpu_of(torch.device("cuda:0" if torch.cuda.is_available() else "cpu"))
    return [torch.bfloat16, torch.float16] if gpu.has_large_shared_memory else [torch.bfloat16]


def test_two_steps_against_the_formula(device):
    inputs = rwkv7_inputs((1, 2, 1), torch.bfloat16, device)
    state, expected = torch.zeros(64, 64, dtype=torch.float64, device=device), []
    for r, w, k, v, a, b in zip(*(tensor[0, :, 0].double() for tensor in inputs), strict=True):
        decay = torch.exp(-math.exp(-0.5) * torch.sigmoid(w))
        state = state @ (torch.diag(decay) + torch.outer(a, b)) + torch.outer(v, k)
        expected.append(state @ r)
    y, final = kernels.rwkv7(*inputs)
    assert relative_error(y[0, :, 0], torch.stack(expected)) < 5e-3
    assert relative_error(final[0, 0], state) < 5e-3


@pytest.mark.parametrize("shape", [(4, 1, 3), (2, 16, 1), (1, 43, 2)], ids=str)
def test_with_a_state(agree, device, dtype, shape):
    state = torch.randn(shape[0], shape[2], 64, 64, device=device)
    agree(kernels.rwkv7, reference.rwkv7, *rwkv7_inputs(shape, dtype, device), state)


@pytest.mark.parametrize("kind", ["slow decay", "fast decay", "tiny values"])
def test_hard_input(agree, device, kind):
    r, w, k, v, a, b = rwkv7_inputs((1, 64, 2), torch.bfloat16, device)
    w = w + {"slow decay": -6, "fast decay": 4}.get(kind, 0)
    agree(kernels.rwkv7, reference.rwkv7, r, w, k, v * 1e-12 if kind == "tiny values" else v, a, b)


@pytest.mark.parametrize("dtype", [torch.float16])
def test_fp16_near_the_ends_of_its_range(agree, device, dtype):
    """Dividing k by a chunk's decay would overflow fp16, and multiplying r by it would leave nothing."""
    r, w, k, v, a, b = rwkv7_inputs((1, 40, 2), dtype, device)
    agree(lambda *x: kernels.rwkv7(*x)[0], lambda *x: reference.rwkv7(*x)[0], r / 100, w + 3, k * 100, v, a, b)


def test_a_repeated_token(device, path):
    """Each step all but undoes the one before, so the gradients of a and b are small differences."""
    r, w, k, v, a, _ = rwkv7_inputs((1, 64, 2), torch.bfloat16, device)
    k, a = (tensor[:, :1].expand_as(r) for tensor in (k, a))
    *others, of_a, of_b = errors(kernels.rwkv7, reference.rwkv7, r, w - 2, k, v, a, -0.9 * a)
    assert all(error < 5e-3 for error in others)
    assert of_a + of_b < (3e-2 if path == "chunked" else 5e-3)


@pytest.mark.gpu
def test_a_long_sequence(agree, device, dtype):
    r, w, *rest = rwkv7_inputs((1, 2048, 2), dtype, device)
    agree(lambda *x: kernels.rwkv7(*x)[0], lambda *x: reference.rwkv7(*x)[0], r, w - 2, *rest)


def test_strided_input_and_one_output(agree, device):
    inputs = [tensor.transpose(1, 2) for tensor in rwkv7_inputs((1, 2, 20), torch.bfloat16, device)]
    for index in (0, 1):
        agree(lambda *x, i=index: kernels.rwkv7(*x)[i], lambda *x, i=index: reference.rwkv7(*x)[i], *inputs)


def test_no_steps(device):
    state = torch.randn(1, 2, 64, 64, device=device, requires_grad=True)
    y, final = kernels.rwkv7(*rwkv7_inputs((1, 0, 2), torch.bfloat16, device), state)
    final.sum().backward()
    assert y.shape == (1, 0, 2, 64)
    assert torch.equal(final, state)
    assert state.grad.eq(1).all()


def test_only_the_inputs_are_saved_for_the_backward_pass(device):
    inputs, saved = [x.requires_grad_() for x in rwkv7_inputs((1, 16, 1), torch.bfloat16, device)], []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda packed: packed):
        kernels.rwkv7(*inputs)
    assert [tensor.data_ptr() for tensor in saved] == [tensor.data_ptr() for tensor in inputs]
