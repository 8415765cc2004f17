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
from ._gpu import Gpu, launchers

Function = Callable[..., Any]

_empty_strided_cuda: Function = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]

_library = torch.library.Library("hipext_kernels", "DEF")
_operators: dict[str, "Operator"] = {}
_warned: set[str] = set()
# The last is the path that `force_path` names. All threads share it, since a backward pass runs in one of torch's.
_forced: list[str | None] = [None]

_MAX_PLANS = 1024  # For each operator. A cache of keys that grows has a new shape for every token.
_PLAIN_TENSORS = frozenset({Tensor, torch.nn.Parameter})
_PLAIN_VALUES = frozenset({bool, int, float, str})


def _always(*_: object) -> bool:
    return True


def _refuse_second_derivative(*_: object) -> None:
    raise NotImplementedError("hipext_kernels has no second derivatives")


def _has_code(gpu: Gpu) -> bool:
    return gpu.has_code


@dataclass(frozen=True)
class _Path:
    name: str
    run: Function | str
    runs_on: Callable[[Gpu], bool]
    accepts: Callable[..., bool]
    preferred: Callable[..., bool]


def _allocator(device: torch.device) -> Function:
    """A function of a shape, strides and a dtype.

    torch.compile's own allocator takes a third of the time of `torch.empty`, but serves only the current GPU.
    """
    is_gpu = device.type == "cuda"
    if is_gpu and torch.cuda.device_count() == 1:
        return _empty_strided_cuda

    def allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Any:
        if is_gpu and device.index == torch._C._cuda_getDevice():
            return _empty_strided_cuda(shape, strides, dtype)
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    return allocate


class _Plan:
    """What calls with one signature share: their path, and the layouts of their outputs."""

    def __init__(self, path: _Path, outputs: Tensor | tuple[Tensor, ...]) -> None:
        tensors = outputs if isinstance(outputs, tuple) else (outputs,)
        self.path_name = path.name
        self.run: Function = getattr(launchers, path.run) if isinstance(path.run, str) else path.run
        self.allocate = _allocator(tensors[0].device)
        self.layouts = [(tuple(tensor.shape), tensor.stride(), tensor.dtype) for tensor in tensors]
        self.has_one_output = isinstance(outputs, Tensor)


def _signature(arguments: tuple[Any, ...], with_gradients: bool) -> tuple[Any, ...] | None:
    """All that a plan depends on. None for a call that only torch's dispatcher can handle."""
    # Tests and the simulator replace `gpu_of`.
    parts: list[object] = [_gpu.gpu_of, _get_deterministic_algorithms(), _forced[-1]]
    for argument in arguments:
        if argument is None or type(argument) in _PLAIN_VALUES:
            parts.append(argument)
        elif type(argument) not in _PLAIN_TENSORS or (with_gradients and argument.requires_grad):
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

    It is the fake implementation too. Neither it nor a path's conditions may look at strides, addresses or values,
    which a signature leaves out.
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
        self._torch_operator: Any = getattr(torch.ops.hipext_kernels, name).default
        torch.library.register_fake(self._torch_operator, outputs, lib=_library)
        _operators[name] = self
        if name.endswith("_backward"):  # Left alone, torch would take the second derivative for zero.
            torch.library.register_autograd(self._torch_operator, _refuse_second_derivative, lib=_library)

    def add_path(
        self,
        name: str,
        run: Function | str,
        runs_on: Callable[[Gpu], bool] = _has_code,
        accepts: Callable[..., bool] = _always,
        preferred: Callable[..., bool] = _always,
    ) -> None:
        """Adds a path after the earlier ones.

        `run` is a function, or the name of a launcher. It gets the arguments and then the outputs, which it fills. An
        operator with one output may return another tensor in its place. `accepts(*arguments)` says that the path would
        be right, and `preferred(gpu, *arguments)` that no later one would be quicker.
        """
        self._paths.append(_Path(name, run, runs_on, accepts, preferred))

    def register_gradient(self, save: Function, backward: Function) -> None:
        """They are `setup_context` and `backward` of `torch.library.register_autograd`."""
        torch.library.register_autograd(self._torch_operator, backward, setup_context=save, lib=_library)

    def paths_on(self, gpu: Gpu | None) -> list[_Path]:
        return [path for path in self._paths if gpu and path.runs_on(gpu)]

    def call(self, *arguments: Any) -> Any:
        """Takes all of the operator's arguments, including those that have a default.

        This is the hot path, where each further Python call shows in the benchmark `calls`. It skips torch's
        dispatcher if the call has a plan, needs no gradient, and is not being traced.
        """
        if is_dynamo_compiling() or _len_torch_dispatch_stack() or _are_functorch_transforms_active():
            return self._torch_operator(*arguments)
        plan = self._plans.get(_signature(arguments, is_grad_enabled()))
        if plan is None:
            return self._torch_operator(*arguments)
        return self._run(plan, arguments)

    def _run(self, plan: _Plan, arguments: tuple[Any, ...]) -> Any:
        self.last_path = plan.path_name
        try:
            if plan.has_one_output:
                output = plan.allocate(*plan.layouts[0])
                replacement = plan.run(*arguments, output)
                return output if replacement is None else replacement
            outputs = tuple(starmap(plan.allocate, plan.layouts))
            plan.run(*arguments, *outputs)
            return outputs
        except MemoryError:
            message = f"CUDA out of memory. {self._torch_operator} has no room for its workspace."
            raise torch.OutOfMemoryError(message) from None

    def _choose(self, gpu: Gpu, arguments: tuple[Any, ...]) -> _Path | None:
        """None stands for the reference."""
        forced = _forced[-1]
        if forced == "reference":
            return None
        able = [path for path in self.paths_on(gpu) if path.accepts(*arguments)]
        if not able:
            _warn_of_no_kernels(gpu)
            return None
        for path in able:
            if path.name == forced:
                return path
        for path in able[:-1]:
            if path.preferred(gpu, *arguments):
                return path
        return able[-1]

    def _kernel(self, *arguments: Any) -> Any:
        """What torch's dispatcher calls. It leaves out the last arguments where they equal their defaults."""
        arguments += self._defaults[len(arguments) :]
        signature = _signature(arguments, with_gradients=False)
        plan = self._plans.get(signature) or self._new_plan(signature, arguments)
        return self._run(plan, arguments) if plan else self._run_reference(arguments)

    def _new_plan(self, signature: tuple[Any, ...] | None, arguments: tuple[Any, ...]) -> _Plan | None:
        outputs = self._outputs(*arguments)
        gpu = _gpu.gpu_of(arguments[0].device)
        path = self._choose(gpu, arguments) if gpu else None
        if path is None:
            return None
        plan = _Plan(path, outputs)
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        if signature is not None:
            self._plans[signature] = plan
        return plan

    def _run_reference(self, arguments: tuple[Any, ...]) -> Any:
        self.last_path = "reference"
        outputs = self._outputs(*arguments)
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
