"""Past 2³¹ elements, the end of a result equals the result of the input's end."""

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels._self_check import gptq_weights, relative_error

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(torch.cuda.is_available() and torch.cuda.mem_get_info()[0] < 70e9, reason="needs 70 GB"),
]


def kernel_paths(operator):
    return kernels.paths(operator)[:-1] if torch.cuda.is_available() else []


def large(*shape):
    torch.cuda.empty_cache()
    return torch.randn(2**31 // torch.Size(shape).numel() + 2, *shape, device="cuda", dtype=torch.bfloat16)


def assert_ends_agree(function, x, backward=True):
    def ends(x):
        out = function(x.requires_grad_(backward))
        return [out[-1], *(gradient[-1] for gradient in (torch.autograd.grad(out, x, out) if backward else ()))]

    assert all(relative_error(*pair) < 5e-3 for pair in zip(ends(x), ends(x[-1:].detach().clone()), strict=True))


def test_rowwise():
    x = large(4099)
    assert_ends_agree(kernels.softmax, x)
    assert_ends_agree(lambda x: kernels.layer_norm(x, x.detach()[-1]), x)
    x.detach()[-1, -1] = 99
    assert kernels.amax(x) == 99


def test_linear():
    weight = torch.randn(128, 128, device="cuda", dtype=torch.bfloat16)
    with kernels.force_path("portable"):
        assert_ends_agree(lambda x: kernels.linear(x, weight), large(128))
    assert kernels.last_path("linear") == "portable"


@pytest.mark.parametrize("name", kernel_paths("gptq_gemm"))
def test_gptq(name):
    weights, x = (
        gptq_weights(2**15, 2**16 + 32, 2**8, torch.bfloat16, "cuda"),
        torch.randn(2, 2**15, device="cuda").bfloat16(),
    )
    with kernels.force_path(name):
        y = kernels.gptq_gemm(x, *weights)
    assert kernels.last_path("gptq_gemm") == name
    ends = weights[0][:, -32:], weights[1][:, -4:], weights[2][:, -32:]
    assert relative_error(y[:, -32:], kernels.reference.gptq_gemm(x.double(), *ends)) < 5e-3


@pytest.mark.parametrize("name", kernel_paths("rwkv7"))
def test_rwkv7(name):
    with kernels.force_path(name):
        assert_ends_agree(lambda x: kernels.rwkv7(*[x] * 6)[0], large(32, 4, 64).mul_(0.05))
    assert kernels.last_path("rwkv7") == kernels.last_path("rwkv7_backward") == name


@pytest.mark.parametrize("name", kernel_paths("attention"))
def test_attention(name):
    x = large(128, 4, 128).mul_(0.1)
    with kernels.force_path(name):
        assert_ends_agree(lambda x: kernels.flash_attn_func(x, x, x), x)
    assert kernels.last_path("attention") == kernels.last_path("attention_backward") == name
    assert_ends_agree(lambda x: kernels.flash_attn_with_kvcache(x[:, :1], x, x), x.detach(), backward=False)
