"""Run the operator on the GPU if there is one, and compare it with its reference."""

import torch

from . import _hipext, reference, swiglu


def main() -> None:
    device = "cuda" if _hipext.has_code("_C") else "cpu"
    inputs = [torch.randn(257, 1000, device=device, requires_grad=True) for _ in range(2)]
    exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    out, expected = swiglu(*inputs), reference(*exact)
    grad = torch.randn_like(out)
    ours = [out, *torch.autograd.grad(out, inputs, grad)]
    theirs = [expected, *torch.autograd.grad(expected, exact, grad.double())]
    print(f"built for {_hipext.backend}: {_hipext.built}")
    for name, reason in _hipext.skipped.items():
        print(f"skipped {name}: {reason}")
    print(f"running on {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}")
    for name, got, wanted in zip(["output", "gate's gradient", "up's gradient"], ours, theirs, strict=True):
        torch.testing.assert_close(got, wanted.float())
        print(f"{name} matches the reference: largest error {(got - wanted).abs().max():.1e}")


main()
