import pytest
import torch
from swiglu import _hipext, reference, swiglu

DEVICES = ["cpu", "cuda"] if _hipext.has_code("_C") else ["cpu"]
pytestmark = pytest.mark.parametrize("device", DEVICES)


def inputs(device, dtype=torch.float32, shape=(33, 129)):
    return [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for _ in range(2)]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(), (0, 3), (33, 129), (700_001,)])
def test_output_and_gradients_match_the_reference(device, dtype, shape):
    ours = inputs(device, dtype, shape)
    exact = [tensor.detach().double().requires_grad_() for tensor in ours]
    out, expected = swiglu(*ours), reference(*exact)
    grad = torch.randn_like(out)
    got = [out, *torch.autograd.grad(out, ours, grad)]
    wanted = [expected, *torch.autograd.grad(expected, exact, grad.double())]
    torch.testing.assert_close(got, [tensor.to(dtype) for tensor in wanted])


def test_strided_halves_of_one_tensor(device):
    gate, up = torch.randn(8, 64, device=device).chunk(2, dim=1)
    torch.testing.assert_close(swiglu(gate, up), reference(gate, up))


def test_approximate(device):
    gate, up = inputs(device)
    torch.testing.assert_close(swiglu(gate, up, approximate=True), reference(gate, up), atol=1e-2, rtol=2e-3)


def test_mismatched_arguments_are_refused(device):
    gate, up = inputs(device)
    with pytest.raises(RuntimeError, match="one shape"):
        swiglu(gate, up[1:])
    with pytest.raises(RuntimeError, match="one dtype"):
        swiglu(gate, up.double())


def test_registration(device):
    assert set(torch.library.opcheck(torch.ops.swiglu.forward, tuple(inputs(device))).values()) == {"SUCCESS"}


def test_torch_compile(device):
    tensors = inputs(device)
    # On the CPU, Inductor would spend a minute compiling code of its own.
    compiled = torch.compile(swiglu, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    outs = [function(*tensors) for function in (compiled, swiglu)]
    torch.testing.assert_close(*outs)
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), tensors) for out in outs))
