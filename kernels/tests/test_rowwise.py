import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import reference

SHAPES = [(3, 5), (70, 24), (2, 3, 257), (5, 4096), (3, 5120), (2, 33_001)]


@pytest.mark.paths("softmax")
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_softmax(agree, device, dtype, shape):
    agree(kernels.softmax, reference.softmax, torch.randn(shape, device=device, dtype=dtype))


@pytest.mark.gpu
@pytest.mark.paths("softmax")
@pytest.mark.parametrize("width", [20_001, 50_257])
def test_many_rows_that_just_miss_the_registers(agree, device, dtype, width):
    x = torch.randn(700, width, device=device, dtype=dtype)
    agree(kernels.softmax, reference.softmax, x)
    agree(kernels.layer_norm, reference.layer_norm, x)


@pytest.mark.paths("softmax")
def test_softmax_of_masked_and_huge_values(device):
    x = torch.tensor([[-torch.inf, 0, 0], [3e38, -3e38, 0], [-torch.inf] * 3, [torch.nan, 1, 2]], device=device)
    torch.testing.assert_close(kernels.softmax(x), x.softmax(-1), equal_nan=True)


@pytest.mark.paths("layer_norm")
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_layer_norm(agree, device, dtype, shape):
    x, weight, bias = (torch.randn(size, device=device, dtype=dtype) for size in (shape, shape[-1], shape[-1]))
    agree(kernels.layer_norm, reference.layer_norm, x + 20, weight, bias)


@pytest.mark.paths("layer_norm")
def test_layer_norm_without_parameters(agree, device):
    x, bias = torch.randn(40, 100, device=device), torch.randn(100, device=device)
    agree(kernels.layer_norm, reference.layer_norm, x)
    agree(lambda x, b: kernels.layer_norm(x, None, b, 0.5), lambda x, b: reference.layer_norm(x, None, b, 0.5), x, bias)


@pytest.mark.paths("amax")
@pytest.mark.parametrize("count", [1, 7, 8, 4099, 300_001])
def test_amax_sees_every_place(device, dtype, count):
    for place in {0, count // 2, count - 1}:
        x = torch.rand(count, device=device, dtype=dtype)
        x[place] = -3
        assert kernels.amax(x) == 3
        x[place] = torch.nan
        assert kernels.amax(x).isnan()


@pytest.mark.paths("amax")
def test_ties_share_the_gradient_of_amax(device):
    x = torch.tensor([2.0, -2, 1], device=device, requires_grad=True)
    kernels.amax(x).backward()
    assert x.grad.tolist() == [0.5, -0.5, 0]


@pytest.mark.paths("softmax", "layer_norm", "amax")
@pytest.mark.parametrize("name", ["softmax", "layer_norm", "amax"])
def test_strided_and_misaligned_input(agree, device, name):
    x = torch.randn(41, 66, device=device, dtype=torch.float16)
    for view in (x.T, x[:, 1::2], x[1:], x[0].expand(3, -1)):
        agree(getattr(kernels, name), getattr(reference, name), view)


@pytest.mark.paths("softmax")
@pytest.mark.parametrize("shape", [(0, 8), (3, 0)], ids=str)
def test_empty_input(device, shape):
    x, weight = (torch.ones(size, device=device, requires_grad=True) for size in (shape, shape[-1]))
    kernels.softmax(kernels.layer_norm(x, weight)).sum().backward()
    assert x.grad.shape == shape
    assert weight.grad.tolist() == [0] * shape[-1]
