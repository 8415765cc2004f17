"""The attention operators for training and prefill. Packed sequences come as a batch of one, with their starts."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import reference
from ._dispatch import Operator
from ._gpu import launchers, multiprocessors
from ._tensors import HALVES, check, check_dtype, check_rank, dense
from .reference import _for_each_query_head, _scores, _wide

LONGEST = 2**29
LARGEST_BACKWARD_HEAD = 128
_ROW_PADDING = 128


class _Call(NamedTuple):
    """The forward operator's arguments."""

    q: Tensor
    k: Tensor
    v: Tensor
    cu_seqlens_q: Tensor | None
    cu_seqlens_k: Tensor | None
    slopes: Tensor | None
    max_seqlen_q: int
    max_seqlen_k: int
    before: int
    after: int
    scale: float
    softcap: float
    deterministic: bool

    @property
    def sequences(self) -> int:
        return len(self.q) if self.cu_seqlens_q is None else len(self.cu_seqlens_q) - 1

    def launch_arguments(self, out: Tensor, lse: Tensor) -> tuple[Any, ...]:
        longest = self.q.shape[1], self.k.shape[1]
        if self.cu_seqlens_q is not None:
            longest = min(self.max_seqlen_q, longest[0]), min(self.max_seqlen_k, longest[1])
        return (
            *map(aligned, (self.q, self.k, self.v, out)),
            *map(dense, (lse, self.cu_seqlens_q, self.cu_seqlens_k)),
            *score_arguments(self.slopes, self.sequences, *longest, self.before, self.after, self.scale, self.softcap),
        )

    def pieces(self) -> Iterator[tuple[slice, slice, Tensor | None]]:
        """For the reference: the queries, keys and slopes of each part that is one plain batch."""
        if self.cu_seqlens_q is None or self.cu_seqlens_k is None:
            yield slice(None), slice(None), self.slopes
            return
        queries = _spans("q", self.cu_seqlens_q, self.max_seqlen_q, self.q.shape[1])
        keys = _spans("k", self.cu_seqlens_k, self.max_seqlen_k, self.k.shape[1])
        for index, spans in enumerate(zip(queries, keys, strict=True)):
            yield *spans, slopes_of(self.slopes, index)


def _spans(name: str, cu_seqlens: Tensor, longest: int, total: int) -> Iterator[slice]:
    for start, end in zip(cu_seqlens[:-1].tolist(), cu_seqlens[1:].tolist(), strict=True):
        if not 0 <= start <= end <= min(total, start + longest):
            raise ValueError(
                f"cu_seqlens_{name} goes from {start} to {end}, with {total} rows and max_seqlen_{name} {longest}"
            )
        yield slice(start, end)


def slopes_of(slopes: Tensor | None, sequence: int) -> Tensor | None:
    return slopes if slopes is None or slopes.dim() == 1 else slopes[sequence]


def is_aligned(tensor: Tensor) -> bool:
    """Each head is contiguous and starts on 16 bytes."""
    *outer, inner = tensor.stride()
    strides_fit = all(
        size <= 1 or (stride and stride % 8 == 0) for size, stride in zip(tensor.shape, outer, strict=False)
    )
    return inner == 1 and strides_fit and tensor.data_ptr() % 16 == 0


def aligned(tensor: Tensor) -> Tensor:
    return tensor if is_aligned(tensor) else tensor.clone(memory_format=torch.contiguous_format)


def score_arguments(
    slopes: Tensor | None,
    sequences: int,
    queries: int,
    keys: int,
    before: int,
    after: int,
    scale: float,
    softcap: float,
) -> tuple[Any, ...]:
    reaches = (LONGEST if reach < 0 else min(reach, LONGEST) for reach in (before, after))
    return None if slopes is None else dense(slopes.expand(sequences, -1)), queries, keys, *reaches, scale, softcap


def checked_outputs(
    q: Tensor, k: Tensor, v: Tensor, slopes: Tensor | None, sequences: int, softcap: float
) -> tuple[Tensor, Tensor]:
    """Whatever the batch of k and v."""
    check_dtype("q", q, HALVES)
    for name, tensor in (("q", q), ("k", k)):
        check_rank(name, tensor, "batch, length, heads, head size")
    batch, queries, heads, size = q.shape
    check("k", k, q, (*k.shape[:3], size))
    check("v", v, q, k.shape)
    if size % 8 or not 0 < size <= 256:
        raise ValueError(f"the head size must be a multiple of 8 up to 256, not {size}")
    if heads == 0 or k.shape[2] == 0 or heads % k.shape[2]:
        raise ValueError(f"q's {heads} heads must be a multiple of k's {k.shape[2]}")
    if queries * (heads // k.shape[2]) > LONGEST or k.shape[1] > LONGEST:
        raise ValueError(f"there may be at most {LONGEST} keys, and as many queries for each head of k")
    if softcap < 0:
        raise ValueError(f"softcap must be positive, or 0 for none, not {softcap}")
    if slopes is not None:
        check("alibi_slopes", slopes, q, (heads,) if slopes.dim() == 1 else (sequences, heads), torch.float32)
    return q.new_empty(q.shape), q.new_empty((batch, heads, queries), dtype=torch.float32)


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    slopes: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    before: int,
    after: int,
    scale: float,
    softcap: float,
    deterministic: bool,
) -> tuple[Tensor, Tensor]:
    sequences = q.shape[0] if q.dim() else 0
    if (cu_seqlens_q is None) != (cu_seqlens_k is None):
        raise ValueError("cu_seqlens_q and cu_seqlens_k go together")
    if cu_seqlens_q is not None:
        check_rank("cu_seqlens_q", cu_seqlens_q, "sequences + 1")
        check("cu_seqlens_q", cu_seqlens_q, q, cu_seqlens_q.shape, torch.int32)
        check("cu_seqlens_k", cu_seqlens_k, q, cu_seqlens_q.shape, torch.int32)
        sequences = cu_seqlens_q.shape[0] - 1
        if sequences < 0 or max_seqlen_q < 0 or max_seqlen_k < 0:
            raise ValueError("cu_seqlens_q must not be empty, and max_seqlen_q and max_seqlen_k not negative")
    outputs = checked_outputs(q, k, v, slopes, sequences, softcap)
    check("k", k, q, (q.shape[0], *k.shape[1:]))
    return outputs


def _attention_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    slopes: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    before: int,
    after: int,
    scale: float,
    softcap: float,
    deterministic: bool,
    out: Tensor,
    lse: Tensor,
    grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad_q, like_lse = _attention(
        q,
        k,
        v,
        cu_seqlens_q,
        cu_seqlens_k,
        slopes,
        max_seqlen_q,
        max_seqlen_k,
        before,
        after,
        scale,
        softcap,
        deterministic,
    )
    check("out", out, q, q.shape)
    check("grad", grad, q, q.shape)
    check("lse", lse, like_lse, like_lse.shape)
    if q.shape[3] > LARGEST_BACKWARD_HEAD:
        raise NotImplementedError(f"there is no backward pass for a head size above {LARGEST_BACKWARD_HEAD}")
    return grad_q, k.new_empty(k.shape), v.new_empty(v.shape)


def _forward_reference(*arguments: Any) -> tuple[Tensor, Tensor]:
    call = _Call(*arguments)
    out, lse = (output.zero_() for output in _attention(*call))
    for queries, keys, slopes in call.pieces():
        out[:, queries], lse[:, :, queries] = reference.attention(
            call.q[:, queries],
            call.k[:, keys],
            call.v[:, keys],
            call.scale,
            False,
            (call.before, call.after),
            call.softcap,
            slopes,
        )
    return out, lse


def _over_groups(gradient: Tensor, like: Tensor) -> Tensor:
    return torch.unflatten(gradient, 2, (like.shape[2], gradient.shape[2] // like.shape[2]))


def _backward_reference(*arguments: Any) -> tuple[Tensor, ...]:
    call, (_, lse, grad) = _Call(*arguments[:-3]), arguments[-3:]
    grad_q, grad_k, grad_v = map(torch.zeros_like, call[:3])
    for queries, keys, slopes in call.pieces():
        q, k, v, grad_out = _wide(call.q[:, queries]), call.k[:, keys], call.v[:, keys], _wide(grad[:, queries])
        scores, derivative = _scores(q, k, call.scale, (call.before, call.after), call.softcap, slopes)
        weights = (scores - lse[:, :, queries, None]).exp()
        of_weights = torch.einsum("bqhd,bkhd->bhqk", grad_out, _for_each_query_head(v, q))
        of_products = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True)) * derivative * call.scale
        grad_q[:, queries] = torch.einsum("bhqk,bkhd->bqhd", of_products, _for_each_query_head(k, q))
        grad_k[:, keys] = _over_groups(torch.einsum("bhqk,bqhd->bkhd", of_products, q), k).sum(3)
        grad_v[:, keys] = _over_groups(torch.einsum("bhqk,bqhd->bkhd", weights, grad_out), k).sum(3)
    return grad_q, grad_k, grad_v


FORWARD = Operator(_attention, _forward_reference)
_BACKWARD = Operator(_attention_backward, _backward_reference)


def _fits_hopper(*arguments: Any) -> bool:
    call = _Call(*arguments[: len(_Call._fields)])
    plain = call.slopes is None and not call.softcap and call.scale > 0
    return plain and 32 < call.q.shape[3] <= 128 and call.q.numel() > 0 and call.k.numel() > 0


def _fits_hopper_backward(*arguments: Any) -> bool:
    return _fits_hopper(*arguments) and not _is_deterministic(_Call(*arguments[:-3]))


def _is_deterministic(call: _Call) -> bool:
    return call.deterministic or torch.are_deterministic_algorithms_enabled()


def _forward(hopper: bool, outputs: tuple[Tensor, Tensor], *arguments: Any) -> None:
    launchers.attention_forward(*_Call(*arguments).launch_arguments(*outputs), hopper)


def _backward(hopper: bool, outputs: tuple[Tensor, Tensor, Tensor], *arguments: Any) -> None:
    call, (out, lse, grad), (grad_q, *grad_kv) = _Call(*arguments[:-3]), arguments[-3:], outputs
    (batch, queries, heads, size), deterministic = call.q.shape, _is_deterministic(call)
    rows = (batch * queries // _ROW_PADDING + call.sequences) * _ROW_PADDING
    copies = 1
    if deterministic:
        copies = max(1, min(multiprocessors(out.device) // max(1, call.sequences * heads), call.k.shape[1] // 128))
    work = lse.new_empty(2, heads, rows), lse.new_empty(copies, heads, rows, 64 if size <= 64 else 128)
    shared = heads != call.k.shape[2]
    of_each_head = [out.new_empty(*call.k.shape[:2], heads, size) if shared else tensor for tensor in grad_kv]
    launchers.attention_backward(
        *call.launch_arguments(out, lse), hopper, deterministic, aligned(grad), *work, grad_q, *of_each_head
    )
    if shared:
        for parts, total in zip(of_each_head, grad_kv, strict=True):
            torch.sum(_over_groups(parts, total), 3, out=total)


FORWARD.path("hopper", lambda gpu: gpu.has_hopper_code, _fits_hopper)(partial(_forward, True))
FORWARD.path("portable")(partial(_forward, False))
_BACKWARD.path("hopper", lambda gpu: gpu.has_hopper_code, _fits_hopper_backward)(partial(_backward, True))
_BACKWARD.path("portable")(partial(_backward, False))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:6], *output)
    ctx.settings = inputs[6:]


@FORWARD.gradient(_save)
def _(ctx: Any, grad: Tensor | None, _lse: None) -> Any:
    *tensors, out, lse = ctx.saved_tensors
    gradients = () if grad is None else _BACKWARD.call(*tensors, *ctx.settings, out, lse, grad)
    return *gradients, *[None] * (len(_Call._fields) - len(gradients))
