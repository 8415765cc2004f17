"""What each operator means, in plain PyTorch. These take any device and dtype, and work in float32 or wider."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

__all__ = ["amax", "attention", "gptq_dequantize", "gptq_gemm", "layer_norm", "linear", "rotary", "rwkv7", "softmax"]

_ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
}
# What each checkpoint format took off its zero points.
_ZERO_OFFSETS = {"gptq": 1, "gptq_v2": 0}


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def softmax(x: Tensor) -> Tensor:
    return _wide(x).softmax(-1).to(x.dtype)


def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    parameters = [None if parameter is None else _wide(parameter) for parameter in (weight, bias)]
    return functional.layer_norm(_wide(x), x.shape[-1:], parameters[0], parameters[1], eps).to(x.dtype)


def amax(x: Tensor) -> Tensor:
    return x.abs().amax()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None) -> Tensor:
    wide = _wide(x)
    product = functional.linear(wide, weight.to(wide), None if bias is None else bias.to(wide))
    return _ACTIVATIONS[activation](product).to(x.dtype)


def _unpack(words: Tensor, dim: int) -> Tensor:
    """Each word's eight values of four bits, lowest first, side by side along `dim`."""
    values = [(words >> shift & 15).to(torch.int8) for shift in range(0, 32, 4)]
    return torch.stack(values, dim + 1).flatten(dim, dim + 1)


def gptq_dequantize(
    qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor | None = None, checkpoint_format: str = "gptq"
) -> Tensor:
    depth, groups = 8 * len(qweight), len(scales)
    if g_idx is None:
        g_idx = torch.arange(depth, device=scales.device) // _group_size(depth, groups)
    zeros = (_unpack(qzeros, 1) + _ZERO_OFFSETS[checkpoint_format]) & 15
    return (_unpack(qweight, 0) - zeros.index_select(0, g_idx)) * scales.index_select(0, g_idx)


def _group_size(depth: int, groups: int) -> int:
    """The last group may be short."""
    if groups <= 1:
        return depth
    for size in (32, 64, 128):
        if (depth + size - 1) // size == groups:
            return size
    raise ValueError(f"{groups} groups in {depth} inputs are not groups of 32, 64 or 128. Pass g_idx for others.")


def gptq_gemm(
    x: Tensor,
    qweight: Tensor,
    qzeros: Tensor,
    scales: Tensor,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    checkpoint_format: str = "gptq",
) -> Tensor:
    return linear(x, gptq_dequantize(qweight, qzeros, scales.to(_wide(x).dtype), g_idx, checkpoint_format).T, bias)


def _log_decay(w: Tensor) -> Tensor:
    return -math.exp(-0.5) * w.sigmoid()


def _outer(a: Tensor, b: Tensor) -> Tensor:
    return a.unsqueeze(-1) * b.unsqueeze(-2)


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector.unsqueeze(-2)).sum(-1)


def _rwkv7_step(state: Tensor, w: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return state * _log_decay(w).exp().unsqueeze(-2) + _outer(_times(state, a), b) + _outer(v, k)


def rwkv7(
    r: Tensor, w: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    batch, _, heads, size = r.shape
    state = _wide(r.new_zeros(batch, heads, size, size) if state is None else state)
    outputs = []
    for receptance, *inputs in zip(*(_wide(x).unbind(1) for x in (r, w, k, v, a, b)), strict=True):
        state = _rwkv7_step(state, *inputs)
        outputs.append(_times(state, receptance))
    return (torch.stack(outputs, 1).to(r.dtype) if outputs else r.clone()), state


def _for_each_query_head(x: Tensor, q: Tensor) -> Tensor:
    return _wide(x).repeat_interleave(q.shape[2] // x.shape[2], 2)


def _scores(
    q: Tensor, k: Tensor, scale: float, window: tuple[int, int], softcap: float, slopes: Tensor | None
) -> tuple[Tensor, Tensor]:
    """(batch, heads, queries, keys), and their derivative by the scaled product."""
    scores = torch.einsum("bqhd,bkhd->bhqk", _wide(q), _for_each_query_head(k, q)) * scale
    derivative = scores.new_ones(())
    if softcap:
        tangent = (scores / softcap).tanh()
        scores, derivative = softcap * tangent, 1 - tangent.square()
    queries, keys = scores.shape[2:]
    ahead = torch.arange(keys, device=q.device) - torch.arange(keys - queries, keys, device=q.device).unsqueeze(1)
    if slopes is not None:
        scores = scores - slopes[..., None, None] * ahead.abs().to(scores.dtype)
    before, after = (queries + keys if reach < 0 else reach for reach in window)
    return scores.masked_fill((ahead < -before) | (ahead > after), -math.inf), derivative


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    dropout_p: float = 0.0,
    dropout_mask: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`flash_attn_func`'s output, and each row's log-sum-exp. A row that sees no key gives zeros and +∞.

    `dropout_mask` is (batch, heads, queries, keys), and true for the weights that are kept.
    """
    if dropout_p and dropout_mask is None:
        raise ValueError("the reference draws no random numbers, so dropout_p needs a dropout_mask")
    scale = q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale
    scores = _scores(q, k, scale, (window_size[0], 0 if causal else window_size[1]), softcap, alibi_slopes)[0]
    blind = scores.isneginf().all(-1, keepdim=True)
    lse = scores.masked_fill(blind, 0).logsumexp(-1, keepdim=True).masked_fill(blind, math.inf)
    weights = (scores - lse).exp()
    if dropout_mask is not None:
        weights = weights * dropout_mask / (1 - dropout_p)
    out = torch.einsum("bhqk,bkhd->bqhd", weights, _for_each_query_head(v, q))
    return out.to(q.dtype), lse.squeeze(-1)


def rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """The rotary embedding of (…, length, heads, head size), by angles of (…, length, pairs).

    It turns the first `2 * pairs` values of each head. A pair is two neighbours if `interleaved`, and otherwise one
    value from each half of them.
    """
    width = 2 * cos.shape[-1]
    pair_dim = -1 if interleaved else -2
    pairs_shape = (width // 2, 2) if interleaved else (2, width // 2)
    first, second = torch.unflatten(_wide(x[..., :width]), -1, pairs_shape).unbind(pair_dim)
    cos, sin = cos.unsqueeze(-2), sin.unsqueeze(-2)
    turned = torch.stack([first * cos - second * sin, second * cos + first * sin], pair_dim)
    return torch.cat([turned.flatten(-2).to(x.dtype), x[..., width:]], -1)
