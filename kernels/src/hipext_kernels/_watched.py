"""A tensor that tells its owner before anything uses its values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

_PROPERTIES = "shape", "ndim", "dtype", "device", "layout", "is_cuda", "is_meta", "nbytes", "requires_grad"
_METHODS = "size", "dim", "numel", "nelement", "element_size", "is_floating_point", "__len__"
_NEED_NO_VALUES = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(getattr(Tensor, name) for name in _METHODS),
}


class Watched(Tensor):
    """Stands for `tensor` in every function, and so never appears in a result."""

    tensor: Tensor
    before_use: Callable[[Tensor], None]

    @classmethod
    def of(cls, tensor: Tensor, before_use: Callable[[Tensor], None]) -> "Watched":
        watched = tensor.as_subclass(cls)
        watched.tensor, watched.before_use = tensor, before_use
        return watched

    def use(self) -> Tensor:
        self.before_use(self.tensor)
        return self.tensor

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _NEED_NO_VALUES:
            return function(args[0].tensor, *args[1:], **kwargs or {})
        args, kwargs = tree_map_only(cls, cls.use, (args, kwargs or {}))
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs)
