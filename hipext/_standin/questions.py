"""The ways in which a package asks about CUDA. Each looks at who is asking, and tells all others the truth."""

import atexit
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, wraps
from importlib import import_module
from types import ModuleType
from typing import Any

from hipext import _console as console
from hipext._standin.callers import find_caller, frames

Answer = Callable[[Any], Any]
"""Takes the module of answers, which is slow to import and seldom needed."""

_ARCH_LIST = "TORCH_CUDA_ARCH_LIST"
_HOME_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDAHOME")
_VARIABLES = frozenset([*_HOME_VARIABLES, _ARCH_LIST, "PATH"])
_ABOUT_NVCC = re.compile(r"\bnvcc\b|\$\{?CUDA_(HOME|PATH)\b")
_untold: dict[str, dict[str, None]] = defaultdict(dict)


def tell_later(asker: str, text: str) -> None:
    _untold[asker][text] = None


@atexit.register
def tell_answers() -> None:
    for asker in list(_untold):
        console.say(f"answered {asker}: {', '.join(_untold.pop(asker))}")


def answer_to(question: str, answer: Answer, *, setup_only: bool = False) -> Any:
    """`None` where the asker gets the truth."""
    caller = find_caller()
    if not caller or (setup_only and not caller.is_setup):
        return None
    answers = import_module("hipext._standin.answers")
    backend = answers.this_host().backend
    if backend == "cpu" or (backend == "rocm" and caller.asks_about_rocm):
        return None
    if (value := answer(answers)) is not None and question:
        tell_later(caller.name, f"{question} is {value}")
    return value


def value_for_asker(name: str, question: str, answer: Answer) -> property:
    """An attribute of a module. Its real value stays in the module's dictionary, where the module's own code looks."""

    def get(module: ModuleType) -> Any:
        given = answer_to(question, answer)
        return vars(module)[name] if given is None else given

    return attribute(name, get)


def function_for_asker(name: str, answer: Answer, *, setup_only: bool = False) -> property:
    """All others get the very function, which `torch.compile` knows by its identity."""

    def get(module: ModuleType) -> Any:
        real = vars(module)[name]

        def answered(*arguments: Any, **options: Any) -> Any:
            given = answer_to(f"{name}()", answer, setup_only=setup_only)
            return real(*arguments, **options) if given is None else given

        return answered if answer_to("", lambda _: True, setup_only=setup_only) else real

    return attribute(name, get)


def attribute(name: str, get: Callable[[ModuleType], Any]) -> property:
    return property(
        get, lambda module, value: vars(module).update({name: value}), lambda module: vars(module).pop(name)
    )


def give_attributes(module: ModuleType, attributes: Mapping[str, property]) -> None:
    module.__class__ = type("module", (type(module),), dict(attributes))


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


class _Environ(os._Environ[str]):
    """A package's own list of NVIDIA's targets is kept from the build, which is for the user's GPU."""

    own_arch_list: str | None = None

    def __getitem__(self, name: str) -> str:
        given = self._answer(name) if name in _VARIABLES else None
        return super().__getitem__(name) if given is None else given

    def _answer(self, name: str) -> str | None:
        if name == "PATH":
            folder = _folder_of_nvcc() if _is_search_for_nvcc() else None
            return folder and os.pathsep.join([folder, super().__getitem__(name)])
        if name != _ARCH_LIST:
            return _home_for(name)
        if self.own_arch_list is not None and find_caller():
            return self.own_arch_list
        archs: str | None = answer_to(name, lambda answers: answers.arch_list(), setup_only=True)
        return archs

    def __setitem__(self, name: str, value: str) -> None:
        if name == _ARCH_LIST and answer_to("", lambda answers: answers.arch_list()):
            self.own_arch_list = value
        else:
            super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        if name not in _VARIABLES or name == "PATH" or self._answer(name) is None:
            super().__delitem__(name)
        elif name == _ARCH_LIST:
            self.own_arch_list = None


def _with_nvcc(command: object, environ: Mapping[Any, Any] | None) -> dict[Any, Any] | None:
    """The variables for a command of the asker's that is about nvcc."""
    if not _ABOUT_NVCC.search(str(command)) or not (folder := _folder_of_nvcc()):
        return None
    environ = dict(os.environ if environ is None else environ)
    path = os.pathsep.join([folder, environ.get("PATH", os.defpath)])
    return {**environ, **dict.fromkeys(_HOME_VARIABLES, os.path.dirname(folder)), "PATH": path}


@cache
def watch_environment() -> None:
    os.environ.__class__ = _Environ
    start, system = subprocess.Popen.__init__, os.system

    @wraps(start)
    def start_for_asker(self: Any, args: Any, *others: Any, **options: Any) -> None:
        if environ := _with_nvcc(args, options.get("env")):
            options["env"] = environ
        start(self, args, *others, **options)

    @wraps(system)
    def system_for_asker(command: Any) -> int:
        if environ := _with_nvcc(command, None):
            return subprocess.call(command, shell=True, env=environ) << 8  # As `wait` packs an exit status.
        return system(command)

    subprocess.Popen.__init__ = start_for_asker  # type: ignore[method-assign]
    os.system = system_for_asker


def _as_torch_writes(flags: list[str] | None) -> str | None:
    return " ".join(flags).replace("-gencode=arch=", "-gencode compute=") if flags else None


def attach(torch: Any) -> None:
    """Called once torch has been imported."""
    if not (hasattr(torch, "cuda") and hasattr(torch, "version")):
        return
    watch_environment()
    version = value_for_asker("cuda", "torch.version.cuda", lambda answers: answers.cuda_version())
    give_attributes(torch.version, {"cuda": version})
    # A module that compiles when it is run goes on to use the GPU, so only a setup.py is told of one that is not there.
    of_setup: dict[str, Answer] = {
        "is_available": lambda answers: answers.gpu_is_missing() or None,
        "device_count": lambda answers: 1 if answers.gpu_is_missing() else None,
        "current_device": lambda answers: 0 if answers.gpu_is_missing() else None,
    }
    of_all: dict[str, Answer] = {
        "get_device_capability": lambda answers: answers.capability(),
        "get_arch_list": lambda answers: answers.arch_names(),
        "get_gencode_flags": lambda answers: _as_torch_writes(answers.gencode_flags()),
    }
    functions = {**of_setup, **of_all}.items()
    give_attributes(
        torch.cuda, {name: function_for_asker(name, answer, setup_only=name in of_setup) for name, answer in functions}
    )
