"""The ways in which a package asks about CUDA. Each looks at who is asking, and tells all others the truth.

Any program that imports torch has these in place. So every object keeps its type, and every function pickles by its
usual name.
"""

import atexit
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, partial, wraps
from importlib import import_module
from types import ModuleType
from typing import Any

from hipext import _console as console
from hipext._owner.shim import crashes
from hipext._owner.shim.callers import asking_package, find_caller, frames, is_in_setup_script

Answer = Callable[[Any], Any]
"""Takes the module of answers, which is slow to import and seldom needed."""

_ARCH_LIST = "TORCH_CUDA_ARCH_LIST"
_HOME_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDAHOME")
ANSWERED_VARIABLES = (*_HOME_VARIABLES, _ARCH_LIST, "PATH")
_ABOUT_NVCC = re.compile(r"\bnvcc\b|\$\{?CUDA_(HOME|PATH)\b")
_untold: dict[str, dict[str, None]] = defaultdict(dict)
_own_arch_list: list[str] = []
"""A package's own list of NVIDIA's targets is kept from the build, which is for the user's GPU."""
_is_traced: Callable[[], bool] = bool
"""True in code that `torch.compile` traces. It cannot follow a look at the stack, and no such code builds."""


def tell_later(asker: str, text: str) -> None:
    _untold[asker][text] = None


@atexit.register
def tell_answers() -> None:
    for asker in list(_untold):
        console.say(f"answered {asker}: {', '.join(_untold.pop(asker))}")


def answer_to(question: str, answer: Answer, *, setup_only: bool = False) -> Any:
    """`None` where the asker gets the truth."""
    if _is_traced():
        return None
    with crashes.reporting():
        caller = find_caller()
        if not caller or (setup_only and not caller.is_setup):
            return None
        answers = import_module("hipext._owner.shim.answers")
        backend = answers.this_host().backend
        if backend == "cpu" or (backend == "rocm" and caller.asks_about_rocm):
            return None
        if (value := answer(answers)) is not None and question:
            tell_later(caller.name, f"{question} is {value}")
        return value


def _intercept(owner: object, name: str, instead: Callable[..., Any]) -> None:
    """`instead` gets the function's arguments first. If it gives `None`, the function runs."""
    if not (real := getattr(owner, name, None)):
        return

    @wraps(real)
    def intercepted(*arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        given = instead(*arguments, **options)
        return real(*arguments, **options) if given is None else given

    setattr(owner, name, intercepted)


def answer_function(module: ModuleType, name: str, answer: Answer, *, setup_only: bool = False) -> None:
    _intercept(module, name, lambda *_, **__: answer_to(f"{name}()", answer, setup_only=setup_only))


def _home_for(question: str) -> str | None:
    home: str | None = answer_to(question, lambda answers: answers.cuda_home())
    return home


def _is_search_for_nvcc() -> bool:
    searches = (frame for frame in frames() if frame.f_code.co_name in ("which", "find_executable"))
    return any("nvcc" in (frame.f_locals.get("cmd"), frame.f_locals.get("executable")) for frame in searches)


def _folder_of_nvcc() -> str | None:
    folder: str | None = answer_to(
        "nvcc's folder", lambda answers: answers.cuda_home() and f"{answers.cuda_home()}/bin"
    )
    return folder


def _get_variable(environ: object, name: str) -> str | None:
    if name not in ANSWERED_VARIABLES or _is_traced():
        return None
    if name == "PATH":
        folder = _folder_of_nvcc() if _is_search_for_nvcc() else None
        return folder and os.pathsep.join([folder, os.fsdecode(os.environb[b"PATH"])])
    if name != _ARCH_LIST:
        return _home_for(name)
    if _own_arch_list and find_caller():
        return _own_arch_list[0]
    archs: str | None = answer_to(name, lambda answers: answers.arch_list(), setup_only=True)
    return archs


def _set_variable(environ: object, name: str, value: str) -> bool | None:
    if name != _ARCH_LIST or not answer_to("", lambda answers: answers.arch_list()):
        return None
    _own_arch_list[:] = [value]
    return True


def _delete_variable(environ: object, name: str) -> bool | None:
    if name == "PATH" or _get_variable(environ, name) is None:
        return None
    if name == _ARCH_LIST:
        _own_arch_list.clear()
    return True


def _with_nvcc(command: object, environ: Mapping[Any, Any] | None) -> dict[Any, Any] | None:
    """The variables for a command of the asker's that is about nvcc."""
    if not _ABOUT_NVCC.search(str(command)) or not (folder := _folder_of_nvcc()):
        return None
    environ = dict(os.environ if environ is None else environ)
    path = os.pathsep.join([folder, environ.get("PATH", os.defpath)])
    return {**environ, **dict.fromkeys(_HOME_VARIABLES, os.path.dirname(folder)), "PATH": path}


def _run_in_shell(command: Any) -> int | None:
    environ = _with_nvcc(command, None)
    return subprocess.call(command, shell=True, env=environ) << 8 if environ else None  # As `wait` packs a status.


@cache
def watch_environment() -> None:
    _intercept(type(os.environ), "__getitem__", _get_variable)
    _intercept(type(os.environ), "__setitem__", _set_variable)
    _intercept(type(os.environ), "__delitem__", _delete_variable)
    _intercept(os, "system", _run_in_shell)
    os.system.__module__ = "os"  # pickle would look in `posix`, and find the real one there.
    start = subprocess.Popen.__init__

    @wraps(start)
    def start_for_asker(self: Any, args: Any, *others: Any, **options: Any) -> None:
        __tracebackhide__ = True
        if environ := _with_nvcc(args, options.get("env")):
            options["env"] = environ
            if isinstance(args, list | tuple) and os.path.basename(args[0]) == "nvcc" and not os.path.exists(args[0]):
                args = ["nvcc", *args[1:]]  # As for a fixed /usr/local/cuda.
        start(self, args, *others, **options)

    subprocess.Popen.__init__ = start_for_asker  # type: ignore[method-assign]


def _as_torch_writes(flags: list[str] | None) -> str | None:
    return " ".join(flags).replace("-gencode=arch=", "-gencode compute=") if flags else None


def _answer_version(module: ModuleType) -> None:
    """Python asks a module's `__getattr__` only for what its dictionary lacks."""
    names = vars(module)
    real = names.pop("cuda", None)

    def get(name: str) -> Any:
        __tracebackhide__ = True
        if name != "cuda":
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return answer_to("torch.version.cuda", lambda answers: answers.cuda_version()) or real

    names.update(__getattr__=get, __dir__=lambda: list({*names, "cuda"} - {"__getattr__", "__dir__"}))


@cache
def _pretend_a_gpu(cuda: ModuleType) -> None:
    for name, value in {"is_available": True, "device_count": 1, "current_device": 0}.items():
        answer_function(cuda, name, partial(_without_gpu, value), setup_only=True)


def _without_gpu(value: int, answers: Any) -> int | None:
    return value if answers.gpu_is_missing() else None


def answer_setup_script(torch: Any) -> None:
    """Only a setup.py is told of a GPU that is not there. Any other module would go on to use it."""
    if is_in_setup_script():
        _pretend_a_gpu(torch.cuda)


def _capability_of_its_kernels(*_: Any, **__: Any) -> tuple[int, int] | None:
    """A package that was compiled as CUDA picks its kernels by the capability, so it hears what they heard."""
    if _is_traced() or not (package := asking_package()):
        return None
    with crashes.reporting():
        heard: tuple[int, int] | None = import_module("hipext._owner.shim.installed").compiled_as(package)
    if heard:
        tell_later(package, f"get_device_capability() is {heard}")
    return heard


@cache
def attach(torch: Any) -> None:
    """Called once torch has been imported."""
    global _is_traced
    if not (hasattr(torch, "cuda") and hasattr(torch, "version")):
        return
    if hasattr(torch, "compiler"):
        _is_traced = torch.compiler.is_dynamo_compiling
    watch_environment()
    answer_setup_script(torch)
    answer_function(torch.cuda, "get_device_capability", lambda answers: answers.capability())
    if getattr(torch.version, "hip", None):
        _intercept(torch.cuda, "get_device_capability", _capability_of_its_kernels)
        _answer_version(torch.version)
        answer_function(torch.cuda, "get_arch_list", lambda answers: answers.arch_names())
        answer_function(torch.cuda, "get_gencode_flags", lambda answers: _as_torch_writes(answers.gencode_flags()))
