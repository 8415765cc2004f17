"""A layer that loads a GPTQ checkpoint's tensors."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ._gptq import check_weights, gptq_gemm
from .reference import _group_size, _unpack


def _reorder(qweight: Tensor, order: Tensor) -> Tensor:
    values = _unpack(qweight, 0).index_select(0, order).unflatten(0, (-1, 8))
    words = torch.zeros_like(qweight)
    for index in range(8):
        words |= values[:, index].int() << 4 * index
    return words


def _fingerprint(qweight: Tensor) -> Tensor:
    return qweight.sum(1, dtype=torch.int32).cpu()


class GPTQLinear(nn.Module):
    """Its state dict is a checkpoint's: `qweight`, `qzeros`, `scales`, `g_idx` and perhaps `bias`.

    Loading one sorts the rows by group, so that activation order costs one gather of the input. Saving undoes that.
    A checkpoint's tensors may also be assigned, at any time. They work more slowly until `prepare()` is called.
    After writing into `qweight` or `g_idx` in place, you must call it.
    """

    qweight: Tensor
    qzeros: Tensor
    scales: Tensor
    g_idx: Tensor
    bias: Tensor | None
    _order: Tensor | None  # For each sorted row, the input that it belongs to.
    _sorted_fingerprint: Tensor | None = None  # Tells our sorted rows, on any device, from a checkpoint's.
    _in_order = False

    def __init__(
        self,
        in_features: int,
        out_features: int,
        group_size: int = 128,
        bias: bool = False,
        checkpoint_format: str = "gptq",
        device: torch.device | str | None = None,
        dtype: torch.dtype = torch.float16,
    ) -> None:
        """A `group_size` of -1 is a whole column."""
        super().__init__()
        if group_size not in (32, 64, 128, -1, in_features):
            raise ValueError(f"group_size must be 32, 64, 128 or -1, not {group_size}")
        if in_features % 8 or out_features % 8:
            raise ValueError(
                f"in_features and out_features must be multiples of 8, not {in_features} and {out_features}"
            )
        self.in_features, self.out_features, self.checkpoint_format = in_features, out_features, checkpoint_format
        self.group_size = in_features if group_size == -1 else group_size
        groups = math.ceil(in_features / self.group_size)
        self.register_buffer("qweight", torch.zeros(in_features // 8, out_features, dtype=torch.int32, device=device))
        self.register_buffer("qzeros", torch.zeros(groups, out_features // 8, dtype=torch.int32, device=device))
        self.register_buffer("scales", torch.zeros(groups, out_features, dtype=dtype, device=device))
        self.register_buffer("g_idx", torch.arange(in_features, dtype=torch.int32, device=device) // self.group_size)
        self.register_buffer("bias", torch.zeros(out_features, dtype=dtype, device=device) if bias else None)
        self.register_buffer("_order", None, persistent=False)
        check_weights(self.qweight, self.qzeros, self.scales, self.g_idx, checkpoint_format)

    def prepare(self) -> None:
        """Sorts the rows by group, so that the quickest kernels can be used."""
        self._unsort()
        if self.g_idx.is_meta:
            return
        groups, order = self.g_idx.sort(stable=True)
        if groups[0] < 0 or groups[-1] >= len(self.scales):
            raise ValueError(f"g_idx must lie from 0 to {len(self.scales) - 1}, not from {groups[0]} to {groups[-1]}")
        positions = torch.arange(self.in_features, device=groups.device)
        in_order = torch.equal(groups.long(), positions // _group_size(self.in_features, len(self.scales)))
        if in_order and not torch.equal(order, positions):
            self.qweight = _reorder(self.qweight, order)
            self._order, self._sorted_fingerprint = order, _fingerprint(self.qweight)
        self._in_order = in_order

    def _stored_qweight(self) -> Tensor:
        """In the checkpoint's order. Rows that have replaced the sorted ones are in that order already."""
        qweight, fingerprint = self.qweight, self._sorted_fingerprint
        if not self._in_order or self._order is None or qweight.is_meta:
            return qweight
        if fingerprint is not None and not torch.equal(_fingerprint(qweight), fingerprint.cpu()):
            return qweight
        return _reorder(qweight, self._order.argsort().to(qweight.device))

    def _unsort(self) -> None:
        qweight = self._stored_qweight()
        self._order, self._in_order = None, False
        self.qweight = qweight

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if self._in_order and name in ("qweight", "g_idx"):
            self._unsort()

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "qweight"] = self._stored_qweight()

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._unsort()
        super()._load_from_state_dict(*arguments, **options)
        self.prepare()

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"x must end in a dimension of {self.in_features}, not have the shape {tuple(x.shape)}")
        # Reading these as attributes would take a quarter of a small call's time.
        own: dict[str, Any] = {**self._buffers, **self._parameters}
        g_idx = None if self._in_order else own["g_idx"]
        if self._in_order and own["_order"] is not None:
            x = x.index_select(-1, own["_order"])
        return gptq_gemm(x, own["qweight"], own["qzeros"], own["scales"], g_idx, own["bias"], self.checkpoint_format)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, group_size={self.group_size}"
