"""The kernels' own time, in replays of a graph."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import hipext_kernels as kernels
import torch
from hipext_kernels._self_check import gptq_weights, rwkv7_inputs
from table import Rows, attempt
from timing import microseconds
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

random = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
if torch.version.hip:
    PEERS = {"torch's flash attention": SDPBackend.FLASH_ATTENTION}
else:
    PEERS = {"FlashAttention-2": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}


def forward(function: Callable[..., Any], inputs: Sequence[Any]) -> float:
    return microseconds(partial(function, *inputs))


def backward(function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> float:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*leaves)
    return microseconds(partial(torch.autograd.grad, out, leaves, torch.randn_like(out), retain_graph=True))


def time_in(
    context: AbstractContextManager[Any],
    function: Callable[..., Any],
    inputs: Sequence[Any],
    measure: Callable[..., float] = forward,
) -> float:
    with context:
        return attempt(measure, function, inputs)


def sdpa(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    heads_first = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    return functional.scaled_dot_product_attention(*heads_first, is_causal=causal, enable_gqa=True).transpose(1, 2)


def attention_rates(shape: tuple[int, ...], causal: bool) -> list[list[float]]:
    """Forwards and backwards, for each path and then each peer."""
    inputs = [random(shape) for _ in range(3)]
    work = 4e-6 * inputs[0].numel() * shape[1] / (2 if causal else 1)
    passes = [("attention", forward, work), ("attention_backward", backward, 2.5 * work)]

    def own_rate(path: str, operator: str, measure: Callable[..., float], work: float) -> float:
        time = time_in(kernels.force_path(path), partial(kernels.flash_attn_func, causal=causal), inputs, measure)
        return work / time if kernels.last_path(operator) == path else math.nan

    def peers_rate(backend: SDPBackend, _operator: str, measure: Callable[..., float], work: float) -> float:
        return work / time_in(sdpa_kernel(backend), partial(sdpa, causal=causal), inputs, measure)

    own = [[own_rate(path, *one) for one in passes] for path in kernels.paths("attention")[:-1]]
    return own + [[peers_rate(backend, *one) for one in passes] for backend in PEERS.values()]


def attention() -> Rows:
    yield "TFLOP/s, forward / backward", *kernels.paths("attention")[:-1], *PEERS
    table = []
    for shape in [(4, 4096, 16, 128), (4, 4096, 32, 64), (16, 1024, 16, 128)]:
        for causal in (False, True):
            table.append(attention_rates(shape, causal))
            yield f"{shape}, causal" if causal else shape, *table[-1]
    yield "Geometric mean", *torch.tensor(table).log().mean(0).exp().tolist()
    for shape in [(16, 1024, 32, 64), (32, 512, 12, 64)]:
        for causal in (False, True):
            yield f"{shape}, causal" if causal else shape, *attention_rates(shape, causal)
    yield "(8, 2048, 32, 96), causal", *attention_rates((8, 2048, 32, 96), causal=True)
    yield (4, 4096, 8, 256), *attention_rates((4, 4096, 8, 256), causal=False)


def decode() -> Rows:
    yield "µs, 32 query and 8 key heads of 128", "portable", "its TB/s", *PEERS
    for batch, keys in [(1, 2048), (1, 32768), (32, 4096)]:
        inputs = random(batch, 1, 32, 128), random(batch, keys, 8, 128), random(batch, keys, 8, 128)
        own = attempt(forward, kernels.flash_attn_with_kvcache, inputs)
        peers = [time_in(sdpa_kernel(backend), sdpa, inputs) for backend in PEERS.values()]
        yield f"batch {batch}, {keys} keys", own, 2e-6 * inputs[1].nbytes / own, *peers


def rwkv7_milliseconds(path: str, shape: tuple[int, ...], dtype: torch.dtype, measure: Callable[..., float]) -> float:
    with kernels.force_path(path):
        time = measure(lambda *inputs: kernels.rwkv7(*inputs)[0], rwkv7_inputs(shape, dtype, "cuda")) / 1000
    return time if kernels.last_path("rwkv7" if measure is forward else "rwkv7_backward") == path else math.nan


def rwkv7() -> Rows:
    paths = kernels.paths("rwkv7")[:-1]
    yield "ms, forward / forward and backward", *paths
    cases = [(shape, torch.bfloat16) for shape in [(8, 1024, 40), (8, 4096, 64), (1, 16384, 32)]]
    for shape, dtype in [*cases, ((8, 4096, 64), torch.float16)]:
        times = [
            [attempt(rwkv7_milliseconds, path, shape, dtype, way) for way in (forward, backward)] for path in paths
        ]
        yield f"{shape} in {str(dtype).removeprefix('torch.')}", *([there, there + back] for there, back in times)


def torch_int4(x: Tensor, width: int) -> float:
    depth = x.shape[1]
    packed = torch._convert_weight_to_int4pack(
        torch.randint(256, (width, depth // 2), device="cuda", dtype=torch.uint8), 8
    )
    return forward(torch._weight_int4pack_mm, (x, packed, 128, random(depth // 128, width, 2)))


def gptq() -> Rows:
    paths = kernels.paths("gptq_gemm")[:-1]
    yield "µs at 1 / 16 / 64 rows, groups of 128", "the chosen path", *paths, "bf16 `linear`", "torch's int4"
    for width, depth in [(4096, 4096), (28672, 8192)]:
        weights, plain = gptq_weights(depth, width, depth // 128, torch.bfloat16, "cuda"), random(width, depth)
        inputs = [random(rows, depth) for rows in (1, 16, 64)]
        yield (
            f"N {width}, K {depth}",
            [attempt(forward, kernels.gptq_gemm, (x, *weights)) for x in inputs],
            *([time_in(kernels.force_path(path), kernels.gptq_gemm, (x, *weights)) for x in inputs] for path in paths),
            [attempt(forward, functional.linear, (x, plain)) for x in inputs],
            [attempt(torch_int4, x, width) for x in inputs],
        )


def gptq_prefill() -> Rows:
    yield "µs at 128 / 256 / 512 / 1,024 rows in fp16", "the chosen path", "`dequantize`", "fp16 `linear`"
    for width, depth in [(4096, 4096), (28672, 8192)]:
        weights, plain = gptq_weights(depth, width, depth // 128, torch.float16, "cuda"), random(width, depth).half()
        inputs = [random(rows, depth).half() for rows in (128, 256, 512, 1024)]
        yield (
            f"N {width}, K {depth}",
            [attempt(forward, kernels.gptq_gemm, (x, *weights)) for x in inputs],
            [time_in(kernels.force_path("dequantize"), kernels.gptq_gemm, (x, *weights)) for x in inputs],
            [attempt(forward, functional.linear, (x, plain)) for x in inputs],
        )


def linear() -> Rows:
    paths = kernels.paths("linear")[:-1]
    yield "TFLOP/s, 4096³ with a bias", *paths, "torch, unfused"
    inputs = random(4096, 4096), random(4096, 4096), random(4096)
    for name in ("relu", "gelu", "silu"):
        times = [time_in(kernels.force_path(path), kernels.linear, (*inputs, name)) for path in paths]
        times.append(attempt(microseconds, lambda name=name: getattr(functional, name)(functional.linear(*inputs))))
        yield name, *(2e-6 * 4096**3 / time for time in times)


def rowwise() -> Rows:
    yield "TB/s, hipext_kernels / torch", "copy", "layer_norm", "softmax", "amax"
    for shape in [(16384, 4096), (262144, 256), (1335, 50257)]:
        x, weight, bias = random(shape), random(shape[1]), random(shape[1])
        contests = [
            (
                2,
                partial(kernels.layer_norm, x, weight, bias),
                partial(functional.layer_norm, x, shape[1:], weight, bias),
            ),
            (2, partial(kernels.softmax, x), partial(torch.softmax, x, -1)),
            (1, partial(kernels.amax, x), partial(torch.linalg.vector_norm, x, torch.inf)),
        ]
        rates = [[1e-6 * passes * x.nbytes / attempt(microseconds, f) for f in pair] for passes, *pair in contests]
        yield shape, 2e-6 * x.nbytes / microseconds(x.clone), *rates
