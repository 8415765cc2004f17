from functools import partial

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import reference
from hipext_kernels._self_check import TOLERANCES, relative_error

pytestmark = pytest.mark.paths("linear")


def operands(rows, depth, width, **options):
    return torch.randn(*rows, depth, **options), torch.randn(width, depth, **options) / 8, torch.randn(width, **options)


@pytest.mark.parametrize(("rows", "depth", "width"), [((), 7, 3), ((2, 9), 40, 130), ((131,), 33, 257)], ids=str)
def test_shapes(agree, device, dtype, rows, depth, width):
    agree(kernels.linear, reference.linear, *operands(rows, depth, width, device=device, dtype=dtype))


@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh", "silu"])
def test_activations(agree, device, activation):
    x, weight, bias = operands((20,), 24, 40, device=device)
    expected = partial(reference.linear, activation=activation)
    agree(partial(kernels.linear, activation=activation), expected, x, weight, bias)
    agree(lambda x, weight: torch.ops.hipext_kernels.linear(x, weight, None, activation), expected, x, weight)
    fused = kernels.linear(x, weight, bias, activation)
    assert relative_error(fused, expected(x.double(), weight.double(), bias.double())) < TOLERANCES[x.dtype]


def test_strided_input(agree, device):
    x, weight, bias = operands((50,), 50, 50, device=device)
    agree(kernels.linear, reference.linear, x.T[::2, 1:], weight[1::2, :-1], bias[::2])


def test_empty_input(device):
    x, weight, bias = operands((2,), 0, 3, device=device)
    assert torch.equal(kernels.linear(x, weight, bias), bias.expand(2, 3))
    assert kernels.linear(*operands((0,), 4, 3, device=device)).shape == (0, 3)


def test_autocast(device):
    inputs = operands((4,), 16, 8, device=device)
    with torch.autocast(device, torch.bfloat16):
        y = kernels.linear(*inputs)
    assert torch.equal(y, kernels.linear(*(tensor.bfloat16() for tensor in inputs)))
