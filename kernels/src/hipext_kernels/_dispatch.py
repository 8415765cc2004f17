"""Declaring an operator, and choosing the path that runs it.

Checking a call and choosing its path take far longer than a small kernel does. So they happen once for each signature,
and leave a plan for the calls that follow. A signature has the dtypes, devices, options and sizes that a model keeps.
It leaves out the lengths and batch sizes that change from call to call, which each operator's `quick_check` looks at.
A model's layers repeat those lengths, so what that check found is kept too.
"""

import inspect
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from . import _gpu
from ._gpu import Gpu, launchers

Function = Callable[..., Any]
Shape = tuple[int, ...]
Layout = tuple[Shape, Shape, torch.dtype]  # An allocator's arguments: sizes, strides and a dtype.
# What `quick_check` returns: the sizes that go into the signature, and the outputs' shapes.
Sizes = tuple[Hashable, tuple[Shape, ...]] | None

_empty_strided_cuda: Function = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]

_library = torch.library.Library("hipext_kernels", "DEF")
_operators: dict[str, "Operator"] = {}
_warned: set[str] = set()
# The last is the path that `force_path` names. All threads share it, since a backward pass runs in one of torch's.
_forced: list[str | None] = [None]

_MAX_ENTRIES = 1024  # In each cache. A length or the scale may differ in every call.
_PLAIN_TENSORS = frozenset({Tensor, torch.nn.Parameter})
_PLAIN_VALUES = frozenset({bool, int, float, str})


def _always(*_: object) -> bool:
    return True


def _refuse_second_derivative(*_: object) -> None:
    raise NotImplementedError("hipext_kernels has no second derivatives")


def _refuse_tangents(arguments: tuple[Any, ...]) -> None:
    """Left alone, torch would take the result's tangent for zero."""
    if forward_ad._current_level < 0:
        return
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise NotImplementedError("hipext_kernels has no forward-mode derivatives")


def is_transformed() -> bool:
    """Whether something other than autograd's reverse mode must see each call."""
    return (
        is_dynamo_compiling()
        or _len_torch_dispatch_stack() > 0
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
    )


def quick_apply(function: Any) -> Any:
    """The `apply` of an `autograd.Function`, without what it adds for functorch. Such calls have no plan."""
    function._backward_cls.apply = function.backward  # Otherwise each backward pass looks for that in Python.
    return super(torch.autograd.Function, function).apply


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


@lru_cache(_MAX_ENTRIES)
def _dense_layout(shape: Shape, dtype: torch.dtype) -> Layout:
    """Of plain tuples, since torch.compile's allocator refuses a `torch.Size`."""
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size or 1
    return tuple(shape), tuple(reversed(strides)), dtype


class Plan:
    """What calls with one signature share: their path, and how to allocate their outputs."""

    def __init__(self, path: _Path, outputs: tuple[Tensor, ...]) -> None:
        self.path_name = path.name
        self.run: Function = getattr(launchers, path.run) if isinstance(path.run, str) else path.run
        self.allocate = _allocator(outputs[0].device)
        self.dtypes = [output.dtype for output in outputs]
        self.without_later_outputs = (None,) * (len(outputs) - 1)


def _describe(arguments: tuple[Any, ...]) -> tuple[Hashable, bool]:
    """The options, shapes, dtypes and devices, or None unless all are plain. And whether a gradient is needed."""
    parts: list[object] = [_gpu.gpu_of]  # Each key has it, since a simulator or a test may replace it.
    with_gradients, needs_gradient = is_grad_enabled(), False
    for argument in arguments:
        if argument is None:
            parts.append(None)
        elif type(argument) in _PLAIN_TENSORS:
            parts += (argument.shape, argument.dtype, argument.device)
            if with_gradients and argument.requires_grad:
                needs_gradient = True
        elif type(argument) in _PLAIN_VALUES:
            parts.append(argument)
        else:
            return None, False
    return tuple(parts), needs_gradient


def _keep(cache: dict[Hashable, Any], key: Hashable, value: object) -> None:
    if len(cache) >= _MAX_ENTRIES:
        cache.clear()
    cache[key] = value


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _warn_of_no_kernels(gpu: Gpu) -> None:
    if gpu.target in _warned:
        return
    _warned.add(gpu.target)
    warnings.warn(_gpu.explain_no_kernels(gpu), RuntimeWarning, stacklevel=2)


class Operator:
    """`outputs` is the one declaration: its signature is the schema, and it checks the arguments and allocates.

    It is the fake implementation too. Neither it nor a path's conditions may look at strides, addresses or values,
    which a signature leaves out.

    `quick_check(*arguments)` compares the lengths that must agree, and returns all else about the shapes that `outputs`
    or a path's conditions depend on. For a call that is wrong or unusual it returns None, or fails to unpack a shape,
    and that call is checked in full. `lengths` names the integer arguments that it looks after.
    """

    def __init__(
        self,
        outputs: Function,
        quick_check: Callable[..., Sizes],
        reference: Function,
        mutates: tuple[str, ...] = (),
        lengths: tuple[str, ...] = (),
    ) -> None:
        self._name = name = outputs.__name__.lstrip("_")
        self._outputs, self._quick_check, self._reference = outputs, quick_check, reference
        self._paths: list[_Path] = []
        self._plans: dict[Hashable, Plan] = {}
        self._repeats: dict[Hashable, tuple[Plan, list[Layout]]] = {}  # By `_describe`.
        self._run_with_gradient: Function | None = None
        parameters = inspect.signature(outputs).parameters
        others = [index for index, parameter in enumerate(parameters) if parameter not in lengths]
        self._without_lengths: Function = itemgetter(*others) if lengths else iter
        self._defaults = tuple(parameter.default for parameter in parameters.values())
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
        """Adds a path after the earlier ones. A path with several kernels is added once for each.

        `run` is a function, or the name of a launcher. It gets the arguments and then the outputs, which it fills. An
        operator with one output may return another tensor in its place. `accepts(*arguments)` says that the path would
        be right, and `preferred(gpu, *arguments)` that no later one would be quicker.
        """
        self._paths.append(_Path(name, run, runs_on, accepts, preferred))

    def register_gradient(self, save: Function, backward: Function) -> None:
        """They are `setup_context` and `backward` of `torch.library.register_autograd`."""
        torch.library.register_autograd(self._torch_operator, backward, setup_context=save, lib=_library)

        # That takes longer than a small kernel does, so a call with a plan gets a plain `autograd.Function`.
        def planned_forward(ctx: Any, *arguments_and_plan: Any) -> Any:
            arguments = arguments_and_plan[:-1]
            results = self._run(arguments_and_plan[-1], arguments, False)
            save(ctx, arguments, results)
            return results

        def planned_backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
            return *_as_tuple(backward(ctx, *gradients)), None

        methods = {"forward": staticmethod(planned_forward), "backward": staticmethod(planned_backward)}
        self._run_with_gradient = quick_apply(type(self._name, (torch.autograd.Function,), methods))

    def paths_on(self, gpu: Gpu | None) -> list[_Path]:
        return [path for path in self._paths if gpu and path.runs_on(gpu)]

    def call(self, *arguments: Any, first_only: bool = False) -> Any:
        """Takes all of the operator's arguments, including those that have a default.

        With `first_only` it returns the first of several outputs, and a path may get None for the others.

        This is the hot path, where each further Python call shows in the benchmark `calls`. It skips torch's
        dispatcher if the call has a plan and is not being traced.
        """
        if is_transformed():
            _refuse_tangents(arguments)
            results = self._torch_operator(*arguments)
        else:
            description, needs_gradient = _describe(arguments)
            found = self._repeats.get(description) or self._find_plan(description, arguments)
            if found and not needs_gradient:
                return self._run(found, arguments, first_only)
            if found and self._run_with_gradient:
                results = self._run_with_gradient(*arguments, found)
            else:
                results = self._torch_operator(*arguments)
        return results[0] if first_only else results

    def plan_for(self, key: Hashable, arguments: tuple[Any, ...]) -> Plan | None:
        """A call's plan by the caller's own key, which must tell apart all that a signature does.

        The reference has no plan, and nor has a call whose arguments are not plain.
        """
        if plan := self._plans.get(key := (key, _gpu.gpu_of)):
            return plan
        if _describe(arguments)[0] is None:
            return None
        if plan := self._new_plan(arguments):
            _keep(self._plans, key, plan)
        return plan

    def forget_plans(self) -> None:
        self._plans.clear()
        self._repeats.clear()

    def launch(self, plan: Plan, arguments_and_outputs: tuple[Any, ...]) -> None:
        """For a caller that has found the plan, and allocated the outputs."""
        self.last_path = plan.path_name
        try:
            plan.run(*arguments_and_outputs)
        except MemoryError:
            raise self._out_of_memory() from None

    def _out_of_memory(self) -> Exception:
        return torch.OutOfMemoryError(f"CUDA out of memory. {self._torch_operator} has no room for its workspace.")

    def _inspect(self, arguments: tuple[Any, ...]) -> Sizes:
        """The signature of plain arguments, and the outputs' shapes. Only a usual call has those."""
        try:
            sizes = self._quick_check(*arguments)
        except (ValueError, IndexError, AttributeError):  # A wrong rank, or something else in a tensor's place.
            return None
        if sizes is None:
            return None
        others = self._without_lengths(arguments)
        kinds = [(one.dtype, one.device) if type(one) in _PLAIN_TENSORS else one for one in others]
        return (_gpu.gpu_of, sizes[0], *kinds), sizes[1]

    def _find_plan(self, description: Hashable, arguments: tuple[Any, ...]) -> tuple[Plan, list[Layout]] | None:
        """For lengths that are new: the plan that their signature has, and the outputs' layouts."""
        inspected = self._inspect(arguments) if description else None
        if inspected is None or (plan := self._plans.get(inspected[0])) is None:
            return None
        found = plan, list(map(_dense_layout, inspected[1], plan.dtypes))
        _keep(self._repeats, description, found)
        return found

    def _run(self, found: tuple[Plan, list[Layout]], arguments: tuple[Any, ...], first_only: bool) -> Any:
        """Allocates the outputs, and fills them."""
        plan, layouts = found
        self.last_path = plan.path_name
        try:
            if first_only or not plan.without_later_outputs:
                output = plan.allocate(*layouts[0])
                replacement = plan.run(*arguments, output, *plan.without_later_outputs)
                return output if replacement is None else replacement
            outputs = tuple(starmap(plan.allocate, layouts))
            plan.run(*arguments, *outputs)
            return outputs
        except MemoryError:
            raise self._out_of_memory() from None

    def _choose(self, gpu: Gpu, arguments: tuple[Any, ...]) -> _Path | None:
        """None stands for the reference."""
        forced = _forced[-1]
        if forced == "reference":
            return None
        able = [path for path in self.paths_on(gpu) if path.accepts(*arguments)]
        if not able:
            _warn_of_no_kernels(gpu)
            return None
        able = [path for path in able if path.name == forced] or able
        for path in able[:-1]:
            if path.preferred(gpu, *arguments):
                return path
        return able[-1]

    def _kernel(self, *arguments: Any) -> Any:
        """What torch's dispatcher calls. It leaves out the last arguments where they equal their defaults."""
        arguments += self._defaults[len(arguments) :]
        description, _ = _describe(arguments)
        if found := self._repeats.get(description) or self._find_plan(description, arguments):
            return self._run(found, arguments, False)
        if (plan := self._new_plan(arguments)) is None:
            return self._run_reference(arguments)
        if description and (inspected := self._inspect(arguments)):
            _keep(self._plans, inspected[0], plan)
        layouts = [_dense_layout(output.shape, output.dtype) for output in _as_tuple(self._outputs(*arguments))]
        return self._run((plan, layouts), arguments, False)

    def _new_plan(self, arguments: tuple[Any, ...]) -> Plan | None:
        """Checks the call in full. None stands for the reference."""
        outputs = _as_tuple(self._outputs(*arguments))
        gpu = _gpu.gpu_of(arguments[0].device)
        path = self._choose(gpu, arguments) if gpu else None
        return Plan(path, outputs) if path else None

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
    return [*dict.fromkeys(path.name for path in found.paths_on(_gpu.gpu_of(device))), "reference"]


def last_path(operator: str) -> str | None:
    """The path that an operator's latest call took."""
    return _find(operator).last_path


def _forget_plans() -> None:
    for operator in _operators.values():
        operator.forget_plans()


@contextmanager
def force_path(name: str) -> Iterator[None]:
    """In all threads, every call that a path of this name can serve takes it. For tests and comparisons."""
    known = {"reference", *(path.name for operator in _operators.values() for path in operator._paths)}
    if name not in known:
        raise ValueError(f"there is no path {name!r}. There are: {', '.join(sorted(known))}.")
    _forced.append(name)
    _forget_plans()
    try:
        yield
    finally:
        _forced.pop()
        _forget_plans()
