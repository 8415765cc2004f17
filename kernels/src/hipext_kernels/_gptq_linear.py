"""A layer that loads a GPTQ checkpoint's tensors."""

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


class GPTQLinear(nn.Module):
    """Its state dict is a checkpoint's: `qweight`, `qzeros`, `scales`, `g_idx` and perhaps `bias`.

    Loading one sorts the rows by group, so that activation order costs one gather of the input. Saving undoes that.
    Tensors that are assigned directly work too, more slowly until `prepare()` is called.
    """

    qweight: Tensor
    qzeros: Tensor
    scales: Tensor
    g_idx: Tensor
    bias: Tensor | None
    _order: Tensor | None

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
        groups = -(-in_features // self.group_size)
        self.register_buffer("qweight", torch.zeros(in_features // 8, out_features, dtype=torch.int32, device=device))
        self.register_buffer("qzeros", torch.zeros(groups, out_features // 8, dtype=torch.int32, device=device))
        self.register_buffer("scales", torch.zeros(groups, out_features, dtype=dtype, device=device))
        self.register_buffer("g_idx", torch.arange(in_features, dtype=torch.int32, device=device) // self.group_size)
        self.register_buffer("bias", torch.zeros(out_features, dtype=dtype, device=device) if bias else None)
        self.register_buffer("_order", None, persistent=False)
        self._in_order = False
        check_weights(self.qweight, self.qzeros, self.scales, self.g_idx, checkpoint_format)

    def prepare(self) -> None:
        """Sorts the rows by group."""
        if self._in_order or self.g_idx.is_meta:
            return
        groups, order = self.g_idx.sort(stable=True)
        if groups[0] < 0 or groups[-1] >= len(self.scales):
            raise ValueError(f"g_idx must lie from 0 to {len(self.scales) - 1}, not from {groups[0]} to {groups[-1]}")
        positions = torch.arange(self.in_features, device=groups.device)
        self._in_order = torch.equal(groups.long(), positions // _group_size(self.in_features, len(self.scales)))
        if self._in_order and not torch.equal(order, positions):
            self.qweight, self._order = _reorder(self.qweight, order), order

    def _stored_qweight(self) -> Tensor:
        return self.qweight if self._order is None else _reorder(self.qweight, self._order.argsort())

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "qweight"] = self._stored_qweight()

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self.qweight, self._order, self._in_order = self._stored_qweight(), None, False
        super()._load_from_state_dict(*arguments, **options)
        self.prepare()

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"x must end in a dimension of {self.in_features}, not have the shape {tuple(x.shape)}")
        if self._order is not None:
            x = x.index_select(-1, self._order)
        g_idx = None if self._in_order else self.g_idx
        return gptq_gemm(x, self.qweight, self.qzeros, self.scales, g_idx, self.bias, self.checkpoint_format)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, group_size={self.group_size}"
