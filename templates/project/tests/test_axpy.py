import pytest
import torch
from my_extension import axpy

pytestmark = pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])


def test_matches_torch(device):
    x, y = (torch.randn(5, 1001, device=device, requires_grad=True) for _ in range(2))
    out, expected = axpy(2.5, x, y), 2.5 * x + y
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(*(torch.autograd.grad(result.sum(), [x, y]) for result in (out, expected)))


def test_refuses_another_dtype(device):
    x = torch.ones(3, device=device, dtype=torch.float64)
    with pytest.raises(RuntimeError, match="float32"):
        axpy(1.0, x, x)
