"""Declaring an operator, and choosing the path that runs it.

Checking a call and choosing its path take far longer than a small kernel does. Both depend only on the arguments'
shapes, dtypes and devices, so they happen once for each such signature, and leave a plan for the calls that follow.
"""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import starmap
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _get_deterministic_algorithms, _len_torch_dispatch_stack
from torch.compiler import is_dynamo_compiling

from . import _gpu
from ._gpu import Gpu

Function = Callable[..., Any]

_empty_strided_cuda: Function = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]

_library = torch.library.Library("hipext_kernels", "DEF")
_operators: dict[str, "Operator"] = {}
_warned: set[str] = set()
# Not for each thread, since a backward pass runs in one of torch's.
_forced: list[str] = []

_MOST_PLANS = 1024  # For each operator. A cache of keys that grows has a new shape for every token.
_PLAIN_TENSORS = frozenset({Tensor, torch.nn.Parameter})
_PLAIN_VALUES = frozenset({type(None), bool, int, float, str})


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


class _Plan:
    """What calls with one signature share: their path, and the layouts of their outputs."""

    def __init__(self, path: _Path, outputs: Tensor | tuple[Tensor, ...]) -> None:
        self.name, self.run = path.name, path.run
        tensors = outputs if isinstance(outputs, tuple) else (outputs,)
        self._is_single = isinstance(outputs, Tensor)
        self._layouts = [(tuple(tensor.shape), tensor.stride(), tensor.dtype) for tensor in tensors]
        self._gpu_index = tensors[0].device.index if tensors[0].is_cuda else None

    def allocate(self, beside: Tensor) -> Any:
        # torch.compile's own allocator takes a third of the time, but serves only the current GPU.
        if self._gpu_index is not None and self._gpu_index == torch._C._cuda_getDevice():
            tensors = tuple(starmap(_empty_strided_cuda, self._layouts))
        else:
            tensors = tuple(beside.new_empty(shape, dtype=dtype) for shape, _, dtype in self._layouts)
        return tensors[0] if self._is_single else tensors


def _signature(arguments: tuple[Any, ...], with_gradients: bool) -> tuple[Any, ...] | None:
    """All that a plan depends on. None for what only torch's dispatcher can handle."""
    # Tests and the simulator replace `gpu_of`.
    parts: list[object] = [_gpu.gpu_of, _get_deterministic_algorithms(), *_forced]
    for argument in arguments:
        kind = type(argument)
        if kind in _PLAIN_VALUES:
            parts.append(argument)
        elif kind not in _PLAIN_TENSORS or (with_gradients and argument.requires_grad):
            return None
        else:
            parts += (argument.shape, argument.dtype, argument.device)
    return tuple(parts)


def _warn_of_no_kernels(gpu: Gpu) -> None:
    if gpu.target in _warned:
        return
    _warned.add(gpu.target)
    warnings.warn(_gpu.explain_no_kernels(gpu), RuntimeWarning, stacklevel=2)


class Operator:
    """`outputs` is the one declaration: its signature is the schema, and it checks the arguments and allocates.

    It is the fake implementation too. A path gets what it returned, and then the arguments. Neither it nor a
    path's conditions may look at strides, addresses or values, which a signature leaves out.

    Call the operator with all of its arguments. `call` is the same operator as torch knows it.
    """

    def __init__(self, outputs: Function, reference: Function, mutates: tuple[str, ...] = ()) -> None:
        name = outputs.__name__.lstrip("_")
        self._outputs, self._reference = outputs, reference
        self._paths: list[_Path] = []
        self._plans: dict[tuple[Any, ...] | None, _Plan] = {}
        self._defaults = tuple(parameter.default for parameter in inspect.signature(outputs).parameters.values())
        self.last_path: str | None = None
        _library.define(name + torch.library.infer_schema(outputs, mutates_args=mutates))
        _library.impl(name, self._kernel, "CompositeExplicitAutograd")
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
        if not able:
            _warn_of_no_kernels(gpu)
        return next((path for path in able[:-1] if path.preferred(gpu, *arguments)), able[-1] if able else None)

    def __call__(self, *arguments: Any) -> Any:
        """Skips torch's dispatcher if the call has a plan, needs no gradient, and is not being traced."""
        if is_dynamo_compiling() or _len_torch_dispatch_stack() or _are_functorch_transforms_active():
            return self.call(*arguments)
        plan = self._plans.get(_signature(arguments, is_grad_enabled()))
        if plan is None:
            return self.call(*arguments)
        return self._run(plan, plan.allocate(arguments[0]), arguments)

    def _run(self, plan: _Plan, outputs: Any, arguments: tuple[Any, ...]) -> Any:
        self.last_path = plan.name
        try:
            replaced = plan.run(outputs, *arguments)
        except MemoryError:
            raise torch.OutOfMemoryError(f"CUDA out of memory. {self.call} has no room for its workspace.") from None
        return outputs if replaced is None else replaced

    def _kernel(self, *arguments: Any) -> Any:
        """What torch's dispatcher calls. It leaves out the last arguments where they equal their defaults."""
        arguments += self._defaults[len(arguments) :]
        signature = _signature(arguments, with_gradients=False)
        if plan := self._plans.get(signature):
            return self._run(plan, plan.allocate(arguments[0]), arguments)
        outputs = self._outputs(*arguments)
        gpu = _gpu.gpu_of(arguments[0].device)
        path = gpu and self._choose(gpu, arguments)
        if not path:
            return self._run_reference(outputs, arguments)
        plan = _Plan(path, outputs)
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        if signature is not None:
            self._plans[signature] = plan
        return self._run(plan, outputs, arguments)

    def _run_reference(self, outputs: Any, arguments: tuple[Any, ...]) -> Any:
        self.last_path = "reference"
        with torch.autocast(arguments[0].device.type, enabled=False):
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
    found, device = _find(operator), torch.device(device)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    return [*(path.name for path in found.paths_on(_gpu.gpu_of(device))), "reference"]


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
