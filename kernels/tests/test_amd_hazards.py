"""Input on which some AMD GPUs would silently differ from NVIDIA's."""

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import reference
from hipext_kernels._self_check import TOLERANCES, relative_error

pytestmark = pytest.mark.paths("attention")


def results(function, inputs, grad_out):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*leaves)
    return out, *torch.autograd.grad(out, leaves, grad_out.to(out))


def exact(q, k, v):
    return reference.attention(q, k, v)[0]


def test_weights_and_gradients_below_fp16s_normal_range(device):
    """gfx90a's matrix instruction takes them for zero. A third of the weights of 4,096 keys are that small."""
    q, grad_out = torch.randn(2, 1, 48, 1, 64, device=device, dtype=torch.float16)
    inputs = q, *torch.randn(2, 1, 4096, 1, 64, device=device, dtype=torch.float16)
    expected = results(exact, [x.double() for x in inputs], grad_out)
    errors = list(map(relative_error, results(kernels.flash_attn_func, inputs, grad_out), expected))
    assert all(error < TOLERANCES[torch.float16] for error in errors), errors


def test_a_grid_of_more_threads_than_hip_can_count(device, path):
    """One long sequence would make a grid this large. Here only the first and the last have any tokens."""
    if path == "reference":
        pytest.skip("it has no grid")
    longest, sequences, length = 2**18, 2**13 + 1, 20
    *inputs, grad_out = torch.randn(4, longest, 1, 40, device=device, dtype=torch.float16)
    starts = torch.tensor([0, *[length] * (sequences - 1), 2 * length], dtype=torch.int32, device=device)

    def as_batch(tensor):
        return tensor[: 2 * length].view(2, length, 1, -1).double()

    found = results(lambda *x: kernels.flash_attn_varlen_func(*x, starts, starts, longest, longest), inputs, grad_out)
    expected = results(exact, map(as_batch, inputs), as_batch(grad_out))
    errors = list(map(relative_error, map(as_batch, found), expected))
    assert all(error < TOLERANCES[torch.float16] for error in errors), errors
