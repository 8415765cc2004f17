"""`python kernels/benchmarks [SUBJECT…]`: the installed kernels beside torch's, on the GPU, in bf16."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import hipext_kernels as kernels
import torch
from hipext_kernels._self_check import gptq_weights, rwkv7_inputs
from timing import microseconds
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Rows = Iterator[Sequence[object]]
random = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
PEERS = {"FlashAttention-2": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}


def forward_and_backward(function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> tuple[float, float]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*leaves)
    backward = partial(torch.autograd.grad, out, leaves, torch.randn_like(out), retain_graph=True)
    return microseconds(lambda: function(*inputs)), microseconds(backward)


def on_path(path: str, measure: Callable[..., Any], *arguments: Any) -> Any:
    with kernels.force_path(path):
        return measure(*arguments)


def sdpa(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    heads_first = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    return functional.scaled_dot_product_attention(*heads_first, is_causal=causal, enable_gqa=True).transpose(1, 2)


def attention() -> Rows:
    paths, table = kernels.paths("attention")[:-1], []
    yield "TFLOP/s, forward / backward", *paths, *PEERS
    for shape in [(4, 4096, 16, 128), (4, 4096, 32, 64), (16, 1024, 16, 128)]:
        for causal in (False, True):
            inputs = [random(shape) for _ in range(3)]
            times = [
                on_path(path, forward_and_backward, partial(kernels.flash_attn_func, causal=causal), inputs)
                for path in paths
            ]
            for backend in PEERS.values():
                with sdpa_kernel(backend):
                    times.append(forward_and_backward(partial(sdpa, causal=causal), inputs))
            work = 4e-6 * inputs[0].numel() * shape[1] / (1 + causal)
            table.append([(work / forward, 2.5 * work / backward) for forward, backward in times])
            yield f"{shape}{', causal' * causal}", *(f"{a:.0f} / {b:.0f}" for a, b in table[-1])
    means = [map(geometric_mean, zip(*column, strict=True)) for column in zip(*table, strict=True)]
    yield "Geometric mean", *(f"{a:.0f} / {b:.0f}" for a, b in means)


def decode() -> Rows:
    yield "µs, 32 query and 8 key heads of 128", "portable", "its TB/s", *PEERS
    for batch, keys in [(1, 32768), (32, 4096)]:
        inputs = random(batch, 1, 32, 128), random(batch, keys, 8, 128), random(batch, keys, 8, 128)
        own, peers = microseconds(partial(kernels.flash_attn_with_kvcache, *inputs)), []
        for backend in PEERS.values():
            with sdpa_kernel(backend):
                peers.append(microseconds(partial(sdpa, *inputs)))
        yield f"batch {batch}, {keys} keys", own, 2e-6 * inputs[1].nbytes / own, *peers


def rwkv7() -> Rows:
    paths = kernels.paths("rwkv7")[:-1]
    yield "ms, forward / forward and backward", *paths
    for shape in [(8, 1024, 40), (8, 4096, 64)]:
        inputs = rwkv7_inputs(shape, torch.bfloat16, "cuda")
        times = [on_path(path, forward_and_backward, lambda *x: kernels.rwkv7(*x)[0], inputs) for path in paths]
        yield shape, *(f"{a / 1000:.2f} / {(a + b) / 1000:.2f}" for a, b in times)


def gptq() -> Rows:
    paths = kernels.paths("gptq_gemm")[:-1]
    yield "µs at M = 1 / 16 / 64, groups of 128", *paths, "bf16 `linear`", "torch's int4"
    for width, depth in [(4096, 4096), (28672, 8192)]:
        weights, plain = gptq_weights(depth, width, depth // 128, torch.bfloat16, "cuda"), random(width, depth)
        packed = torch._convert_weight_to_int4pack(torch.randint(256, (width, depth // 2), device="cuda").byte(), 8)
        scales_and_zeros, table = random(depth // 128, width, 2), []
        for x in (random(rows, depth) for rows in (1, 16, 64)):
            table.append([on_path(path, microseconds, partial(kernels.gptq_gemm, x, *weights)) for path in paths])
            table[-1].append(microseconds(partial(functional.linear, x, plain)))
            table[-1].append(microseconds(partial(torch._weight_int4pack_mm, x, packed, 128, scales_and_zeros)))
        yield (
            f"N {width}, K {depth}",
            *(" / ".join(f"{time:.1f}" for time in column) for column in zip(*table, strict=True)),
        )


def linear() -> Rows:
    yield "TFLOP/s, 4096³ with a bias", "library", "portable", "torch, unfused"
    inputs = random(4096, 4096), random(4096, 4096), random(4096)
    for name in ("relu", "gelu", "silu"):
        times = [
            on_path(path, microseconds, partial(kernels.linear, *inputs, name)) for path in ("library", "portable")
        ]
        times.append(microseconds(lambda name=name: getattr(functional, name)(functional.linear(*inputs))))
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
        rates = [[f"{1e-6 * passes * x.nbytes / microseconds(f):.2f}" for f in pair] for passes, *pair in contests]
        yield shape, 2e-6 * x.nbytes / microseconds(x.clone), *map(" / ".join, rates)


def main() -> None:
    subjects = {subject.__name__: subject for subject in (attention, decode, rwkv7, gptq, linear, rowwise)}
    if unknown := set(sys.argv[1:]) - set(subjects):
        sys.exit(f"{', '.join(unknown)}: the subjects are {', '.join(subjects)}.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    # A backward pass runs on its forward pass's stream, and the default one cannot be captured.
    with torch.cuda.stream(torch.cuda.Stream()):
        for name in sys.argv[1:] or subjects:
            print()
            for index, row in enumerate(subjects[name]()):
                print(
                    "|",
                    " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row),
                    "|",
                    flush=True,
                )
                if index == 0:
                    print("|---" * len(row) + "|")


main()
