"""Declaring an operator, and choosing the path that runs it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from . import _gpu
from ._gpu import Gpu

Function = Callable[..., Any]

_library = torch.library.Library("hipext_kernels", "DEF")
_operators: dict[str, "Operator"] = {}
_warned: set[str] = set()
# Not for each thread, since a backward pass runs in one of torch's.
_forced: list[str] = []


def _always(*_: object) -> bool:
    return True


def _refuse_second_derivative(*_: object) -> None:
    raise NotImplementedError("hipext_kernels has no second derivatives")


@dataclass(frozen=True)
class _Path:
    name: str
    run: Function
    runs_on: Callable[[Gpu], bool]
    accepts: Callable[..., bool]
    preferred: Callable[..., bool]


class Operator:
    """`outputs` is the one declaration: its signature is the schema, and it checks the arguments and allocates.

    It is the fake implementation too. A path gets what it returned, and then the arguments.
    """

    def __init__(self, outputs: Function, reference: Function, mutates: tuple[str, ...] = ()) -> None:
        name = outputs.__name__.lstrip("_")
        self._outputs, self._reference = outputs, reference
        self._paths: list[_Path] = []
        self.last_path: str | None = None
        _library.define(name + torch.library.infer_schema(outputs, mutates_args=mutates))
        _library.impl(name, self._run, "CompositeExplicitAutograd")
        self.call: Any = getattr(torch.ops.hipext_kernels, name).default
        torch.library.register_fake(self.call, outputs, lib=_library)
        _operators[name] = self
        if name.endswith("_backward"):  # Left alone, torch would take the second derivative for zero.
            torch.library.register_autograd(self.call, _refuse_second_derivative, lib=_library)

    def path(
        self,
        name: str,
        runs_on: Callable[[Gpu], bool] = lambda gpu: gpu.has_code,
        accepts: Callable[..., bool] = _always,
        preferred: Callable[..., bool] = _always,
    ) -> Callable[[Function], Function]:
        """Adds a path below the earlier ones. `accepts(*arguments)` says that it gives the right result, and
        `preferred(gpu, *arguments)` that no later path would be quicker."""

        def add(run: Function) -> Function:
            self._paths.append(_Path(name, run, runs_on, accepts, preferred))
            return run

        return add

    def gradient(self, save: Function) -> Callable[[Function], None]:
        return lambda backward: torch.library.register_autograd(self.call, backward, setup_context=save, lib=_library)

    def paths_on(self, gpu: Gpu | None) -> list[_Path]:
        return [path for path in self._paths if gpu and path.runs_on(gpu)]

    def _choose(self, gpu: Gpu, arguments: tuple[Any, ...]) -> _Path | None:
        if _forced and _forced[-1] == "reference":
            return None
        able = [path for path in self.paths_on(gpu) if path.accepts(*arguments)]
        for path in able:
            if _forced and path.name == _forced[-1]:
                return path
        if not able and gpu.target not in _warned:
            _warned.add(gpu.target)
            warnings.warn(
                f"hipext_kernels has no kernels for this GPU ({gpu.target}), so it runs slower, plain PyTorch. "
                f"If the GPU is a supported one, build the package again with HIPEXT_ARCHS={gpu.target}.",
                RuntimeWarning,
                stacklevel=2,
            )
        return next((path for path in able[:-1] if path.preferred(gpu, *arguments)), able[-1] if able else None)

    def _run(self, *arguments: Any) -> Any:
        outputs, device = self._outputs(*arguments), arguments[0].device
        gpu = _gpu.gpu_of(device)
        path = gpu and self._choose(gpu, arguments)
        self.last_path = path.name if path else "reference"
        if path:
            replaced = path.run(outputs, *arguments)
            return outputs if replaced is None else replaced
        with torch.autocast(device.type, enabled=False):
            results = self._reference(*arguments)
        if isinstance(outputs, tuple):
            return tuple(output.copy_(result) for output, result in zip(outputs, results, strict=True))
        return outputs.copy_(results)


def _find(operator: str) -> Operator:
    if operator not in _operators:
        raise ValueError(f"there is no operator {operator!r}. There are: {', '.join(_operators)}.")
    return _operators[operator]


def paths(operator: str, device: torch.device | str = "cuda") -> list[str]:
    """The paths that an operator has on a device, best first."""
    return [*(path.name for path in _find(operator).paths_on(_gpu.gpu_of(torch.device(device)))), "reference"]


def last_path(operator: str) -> str | None:
    """The path that an operator's latest call took."""
    return _find(operator).last_path


@contextmanager
def force_path(name: str) -> Iterator[None]:
    """In all threads, every call that a path of this name can serve takes it. For tests and comparisons."""
    known = {"reference", *(path.name for operator in _operators.values() for path in operator._paths)}
    if name not in known:
        raise ValueError(f"there is no path {name!r}. There are: {', '.join(sorted(known))}.")
    _forced.append(name)
    try:
        yield
    finally:
        _forced.pop()
