"""A layer that loads a GPTQ checkpoint's tensors."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling, is_dynamo_compiling

from ._gptq import check_weights, gptq_gemm
from ._lent_copies import LentCopies
from ._tensors import check
from ._watched import Watched
from .reference import _group_size, _unpack


def _reorder(qweight: Tensor, order: Tensor) -> Tensor:
    values = _unpack(qweight, 0).index_select(0, order).unflatten(0, (-1, 8))
    words = torch.zeros_like(qweight)
    for index in range(8):
        words |= values[:, index].int() << 4 * index
    return words


def _in_place_of(old: Tensor | None, new: Tensor) -> Tensor:
    """A CUDA graph goes on reading the old memory, so that gets the new values if it can."""
    if old is None or (old.shape, old.device) != (new.shape, new.device):
        return new
    with torch.inference_mode(old.is_inference()):
        return old.copy_(new)


class _DestroyedRowsError(RuntimeError):
    pass


def _fingerprint(qweight: Tensor) -> Tensor:
    """The sums of its rows, and then of its columns. They recognise a matrix, and show which part has changed."""
    return torch.cat([qweight.sum(1), qweight.sum(0)])


def _are_equal(first: Tensor, second: Tensor | None) -> bool:
    return second is not None and torch.equal(first.cpu(), second.cpu())


def _stamp(tensor: Tensor) -> tuple[int, int, int] | None:
    """Changes when the tensor is replaced, and with each write that torch counts. Fake tensors have none."""
    if type(tensor) is not Tensor and type(tensor) is not nn.Parameter:
        return None
    return id(tensor), tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version


def _can_be_read(tensor: Tensor) -> bool:
    is_captured = tensor.is_cuda and torch.cuda.is_current_stream_capturing()
    return _stamp(tensor) is not None and not (tensor.is_meta or is_captured or is_compiling())


class GPTQLinear(nn.Module):
    """Its state dict is a checkpoint's: `qweight`, `qzeros`, `scales`, `g_idx` and perhaps `bias`.

    Loading one sorts the rows by group, so that activation order costs one gather of the input. The attribute `qweight`
    and the state dict undo that. A checkpoint's tensors may also be assigned or written in place, at any time. With
    activation order, they then work more slowly until `prepare()` is called.
    """

    qweight: Tensor
    qzeros: Tensor
    scales: Tensor
    g_idx: Tensor
    bias: Tensor | None
    _order: Tensor | None  # For each sorted row, the input that it belongs to.
    _sorted_fingerprint: Tensor | None  # A buffer too, so that a layer which gets all buffers knows the rows as sorted.
    _stored_fingerprint: Tensor | None = None  # Of the same rows in the checkpoint's order.
    _sorted_copy: Tensor | None = None  # Keeps the sorted rows while `qweight` shows the checkpoint's.

    # What `_refresh` found, and the stamps of `qweight` and `g_idx` at that time.
    _is_sorted = False  # Whether the buffer `qweight` holds the sorted rows.
    _in_order = False  # Whether the kernels can do without `g_idx`.
    _stamps: tuple[Any, Any] = (None, None)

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
        self._order = self._sorted_fingerprint = None
        self._lent = LentCopies()
        qweight, g_idx = self._tensors()
        check_weights(qweight, self.qzeros, self.scales, g_idx, checkpoint_format)

    @torch.inference_mode(False)  # Its tensors would count no writes, and could not serve a backward pass.
    def prepare(self) -> None:
        """Sorts the rows by group, so that the quickest kernels can be used."""
        self._unsort()
        old_rows, old_order, self._sorted_copy = self._sorted_copy, self._order, None
        self._lent.clear()
        qweight, g_idx = self._tensors()
        if g_idx.is_meta:
            return
        groups, order = g_idx.sort(stable=True)
        if groups[0] < 0 or groups[-1] >= len(self.scales):
            raise ValueError(f"g_idx must lie from 0 to {len(self.scales) - 1}, not from {groups[0]} to {groups[-1]}")
        self._order = self._sorted_fingerprint = None
        if self._lie_in_order(groups) and not self._lie_in_order(g_idx):
            # Not into `qweight`, which may be the caller's.
            sorted_rows = _in_place_of(old_rows, _reorder(qweight, order))
            super().__setattr__("qweight", sorted_rows)
            self._order = _in_place_of(old_order, order)
            self._stored_fingerprint, self._sorted_fingerprint = _fingerprint(qweight).cpu(), _fingerprint(sorted_rows)
        self._refresh()

    def _tensors(self) -> tuple[Any, Any]:
        """`qweight` and `g_idx`, as they are held."""
        return self._buffers["qweight"], self._buffers["g_idx"]

    def _lie_in_order(self, groups: Tensor) -> bool:
        in_order = torch.arange(self.in_features, device="cpu") // _group_size(self.in_features, len(self.scales))
        return torch.equal(groups.cpu().long(), in_order)

    def _refresh(self) -> None:
        """Finds out what `qweight` and `g_idx` now hold. That waits for the GPU."""
        qweight, g_idx = self._tensors()
        if not (_can_be_read(qweight) and _can_be_read(g_idx)):
            return
        if written := self._lent.written():
            self._lent.clear()
            self._is_sorted = False
            self._replace_rows(written[-1])
        if self._order is None or self._order.is_meta:
            self._is_sorted, self._sorted_copy = False, None
        else:
            found = _fingerprint(qweight)
            is_sorted = _are_equal(found, self._sorted_fingerprint)
            if self._is_sorted and not is_sorted and self._stamps[0][:2] == (id(qweight), qweight.data_ptr()):
                self._unsort_around_write(found)
            self._is_sorted = is_sorted
            has_moved = self._sorted_copy is not None and self._sorted_copy.device != qweight.device
            if is_sorted or has_moved or not _are_equal(found, self._stored_fingerprint):
                self._sorted_copy = None
            if (is_sorted or self._sorted_copy is not None) and g_idx.shape == self._order.shape:
                g_idx = g_idx.cpu()[self._order.cpu()]
        self._in_order = self._lie_in_order(g_idx)
        self._stamps = _stamp(qweight), _stamp(self._tensors()[1])

    def _unsort_around_write(self, found: Tensor) -> None:
        """`named_buffers()` hands out the sorted rows. What was written into them is in the checkpoint's order."""
        qweight, before = self._tensors()[0], self._sorted_fingerprint
        assert before is not None and self._order is not None
        if found.shape != before.shape:
            return
        rows, columns = (found.cpu() != before.cpu()).split(list(qweight.shape))
        written = rows.repeat_interleave(8)
        if not torch.equal(written, written[self._order.cpu()]):
            raise _DestroyedRowsError(
                "some rows of the buffer qweight were written while it was sorted for activation order, and that has "
                "destroyed others. Load the checkpoint again, and write through the attribute `layer.qweight`."
            )
        is_new = (rows[:, None] & columns).to(qweight.device)
        qweight.data.copy_(torch.where(is_new, qweight, self._stored_qweight()))

    def _stored_qweight(self) -> Tensor:
        """In the checkpoint's order."""
        qweight: Tensor = self._tensors()[0]
        if not self._is_sorted or self._order is None or qweight.is_meta:
            return qweight
        return _reorder(qweight, self._order.argsort().to(qweight.device))

    def _unsort(self, for_new_rows: bool = False) -> None:
        """The sorted rows stay where they are, since a CUDA graph may be reading them."""
        try:
            if self._is_sorted:
                self._refresh()
        except _DestroyedRowsError:
            if not for_new_rows:
                raise
        if for_new_rows:
            self._lent.clear()
        if self._is_sorted:
            self._sorted_copy = self._tensors()[0].data
            self._replace_rows(self._stored_qweight())
        self._is_sorted, self._in_order, self._stamps = False, False, (None, None)

    def _replace_rows(self, rows: Tensor) -> None:
        """`qweight` stays the same object, since someone may hold it."""
        qweight = self._tensors()[0]
        with torch.inference_mode(qweight.is_inference()):
            qweight.data = rows.to(qweight.device, copy=rows.is_inference() != qweight.is_inference())

    def _before_use(self, tensor: Tensor) -> None:
        """Any use may be a write, also one that torch does not count. So the next call looks again."""
        qweight, g_idx = self._tensors()
        if tensor is qweight:
            self._unsort()
        elif tensor is g_idx:
            self._in_order, self._stamps = False, (self._stamps[0], None)

    def __getattr__(self, name: str) -> Any:
        value = super().__getattr__(name)
        # Without activation order, the kernels read `qweight` whatever it holds.
        matters = name == "g_idx" or (name == "qweight" and self._buffers.get("_order") is not None)
        if matters and is_compiling():
            return self._stored_qweight() if name == "qweight" else value
        return Watched.of(value, self._before_use) if matters and type(value) is Tensor else value

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("_order", "_sorted_fingerprint"):
            # accelerate's offloading fails on a buffer that is both None and not persistent.
            self.register_buffer(name, value, persistent=value is None)
            return
        if name not in ("qweight", "g_idx"):
            super().__setattr__(name, value)
            return
        if isinstance(value, Watched):
            value = value.use()
        elif isinstance(value, nn.Parameter):
            value = value.detach()  # Integers have no gradient, so they stay buffers.
        self._unsort(for_new_rows=name == "qweight")  # Someone may still hold the old tensor.
        super().__setattr__(name, value)
        self._refresh()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        # It is no buffer, since it may appear while someone is going through those.
        if self._sorted_copy is not None:
            self._sorted_copy = fn(self._sorted_copy)
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._order is None:
            return
        self._refresh()
        with torch.inference_mode(False):
            qweight = self._stored_qweight()
            destination[prefix + "qweight"] = self._lent.lend(qweight) if self._is_sorted else qweight.detach()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any, **options: Any) -> None:
        self._unsort(for_new_rows=prefix + "qweight" in state_dict)
        super()._load_from_state_dict(state_dict, prefix, *arguments, **options)
        self.prepare()

    def forward(self, x: Tensor) -> Tensor:
        # Reading these as attributes would take a quarter of a small call's time.
        own: dict[str, Any] = {**self._buffers, **self._parameters} if self._parameters else self._buffers
        qweight, g_idx = own["qweight"], own["g_idx"]
        if not is_dynamo_compiling() and (
            _stamp(g_idx) != self._stamps[1]
            or (own["_order"] is not None and (_stamp(qweight) != self._stamps[0] or self._lent.written()))
        ):
            self._refresh()
        if self._in_order:
            g_idx = None
        if self._is_sorted or (self._in_order and self._sorted_copy is not None):
            if not x.ndim or x.shape[-1] != self.in_features:  # Gathering would hide that.
                check("x", x, qweight, (*x.shape[:-1], self.in_features), x.dtype)
            x = x.index_select(-1, own["_order"])
            # Detached, since the buffer's rows may be unsorted before the backward pass.
            qweight = qweight.detach() if self._is_sorted else self._sorted_copy
            g_idx = None if g_idx is None else g_idx.index_select(0, own["_order"])
        return gptq_gemm(x, qweight, own["qzeros"], own["scales"], g_idx, own["bias"], self.checkpoint_format)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, group_size={self.group_size}"
