"""Comparing operators with their references in float64."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import hipext_kernels as kernels

from . import reference

# Relative errors. Rounding a right answer to bf16 already costs 1.7e-3.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 8e-4, torch.bfloat16: 5e-3}


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """NaN if the result holds one."""
    if actual.shape != expected.shape:
        raise ValueError(f"the result has the shape {tuple(actual.shape)}, not {tuple(expected.shape)}")
    difference = (actual.detach().double() - expected.detach()).norm()
    return float(difference / expected.detach().double().norm().clamp(min=1e-30))


def with_gradients(
    function: Callable[..., Any], inputs: Sequence[Tensor], dtype: torch.dtype, wide: bool
) -> list[Tensor]:
    """The outputs, then the inputs' gradients for cotangents that are the same in every call."""
    leaves = [(tensor.double() if wide else tensor).detach().requires_grad_() for tensor in inputs]
    result = function(*leaves)
    outputs = list(result) if isinstance(result, tuple) else [result]
    generator = torch.Generator().manual_seed(2**20)
    cotangents = [torch.randn(output.shape, generator=generator).to(dtype).to(output) for output in outputs]
    return [*outputs, *torch.autograd.grad(outputs, leaves, cotangents, materialize_grads=True)]


def errors(function: Callable[..., Any], expected: Callable[..., Any], *inputs: Tensor) -> list[float]:
    """Of each output and each gradient."""
    actual = with_gradients(function, inputs, inputs[0].dtype, wide=False)
    exact = with_gradients(expected, inputs, inputs[0].dtype, wide=True)
    return list(map(relative_error, actual, exact))


def rwkv7_inputs(shape: Sequence[int], dtype: torch.dtype, device: torch.device | str) -> list[Tensor]:
    """As the model makes them: a is a unit vector, and b a part of its opposite."""
    r, w, k, v, a, rate = torch.randn(6, *shape, 64, device=device)
    a = functional.normalize(a, dim=-1)
    return [tensor.to(dtype) for tensor in (r, w, k, v, a, -a * rate.sigmoid())]


def gptq_weights(depth: int, width: int, groups: int, dtype: torch.dtype, device: torch.device | str) -> list[Tensor]:
    words = partial(torch.randint, -(2**31), 2**31, dtype=torch.int32, device=device)
    scales = (torch.rand(groups, width, device=device) + 0.5) / 64
    return [words((depth // 8, width)), words((groups, width // 8)), scales.to(dtype)]


@dataclass(frozen=True)
class Check:
    operator: str
    case: str
    errors: Callable[[], list[float]]


def _on_the_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch's libraries lack float64 kernels for some GPUs, and the truth should not depend on the GPU in doubt."""

    def run(*inputs: Tensor) -> Any:
        result, device = function(*(tensor.cpu() for tensor in inputs)), inputs[0].device
        return tuple(output.to(device) for output in result) if isinstance(result, tuple) else result.to(device)

    return run


def _gptq_check(rows: int, groups: int, dtype: torch.dtype, device: torch.device) -> Check:
    qweight, qzeros, scales = gptq_weights(384, 96, groups, dtype, device)
    ours = partial(kernels.gptq_gemm, qweight=qweight, qzeros=qzeros, scales=scales)
    exact = _on_the_cpu(partial(reference.gptq_gemm, qweight=qweight.cpu(), qzeros=qzeros.cpu(), scales=scales.cpu()))
    x = torch.randn(rows, 384, dtype=dtype, device=device)
    return Check("gptq_gemm", f"{rows} rows", partial(errors, ours, exact, x))


def _attention_checks(head: int, dtype: torch.dtype, device: torch.device) -> Iterator[Check]:
    q = torch.randn(1, 150, 4, head, dtype=dtype, device=device)
    k, v = torch.randn(2, 1, 200, 2, head, dtype=dtype, device=device)
    exact = _on_the_cpu(lambda q, k, v: reference.attention(q, k, v, causal=True)[0])
    yield Check(
        "attention", f"head {head}", partial(errors, partial(kernels.flash_attn_func, causal=True), exact, q, k, v)
    )

    def decode() -> list[float]:
        out = kernels.flash_attn_with_kvcache(q[:, :1], k, v)
        return [relative_error(out, exact(q[:, :1].double(), k.double(), v.double()))]

    yield Check("attention_with_cache", f"head {head}", decode)


def checks(dtype: torch.dtype, device: torch.device) -> Iterator[Check]:
    random = partial(torch.randn, dtype=dtype, device=device)

    def of(operator: str, *inputs: Tensor, **options: Any) -> Check:
        ours, exact = (partial(getattr(module, operator), **options) for module in (kernels, reference))
        return Check(operator, "", partial(errors, ours, _on_the_cpu(exact), *inputs))

    yield of("softmax", random(5, 1003))
    yield of("layer_norm", random(5, 1003), random(1003), random(1003))
    yield of("amax", random(70_001))
    yield of("linear", random(70, 90), random(130, 90), random(130), activation="gelu")
    yield of("rwkv7", *rwkv7_inputs((2, 37, 2), dtype, device))
    if dtype == torch.float32:
        return
    # Each of these sizes has a kernel of its own.
    yield _gptq_check(5, 3, dtype, device)
    yield _gptq_check(40, 12, dtype, device)
    for head in (64, 96, 128, 256):
        yield from _attention_checks(head, dtype, device)
