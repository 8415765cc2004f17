"""`torch.utils.cpp_extension` under the shim.

torch's own module is imported as usual, so it has every name of its release. Those that build are then replaced.
"""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

from hipext._owner.shim import crashes, jit, originals
from hipext._owner.shim.questions import answer_function, answer_setup_script, answer_to

_SETUP_NAMES = ("BuildExtension", "CppExtension", "CUDAExtension")
# Both write into torch's own folder. hipext keeps precompiled headers in its cache.
_PRECOMPILING = ("_check_and_build_extension_h_precompiler_headers", "remove_extension_h_precompiler_headers")


def _toolkit_root() -> str | None:
    toolkit = import_module("hipext._owner.shim.machine").this_host().toolkit
    return str(toolkit.root) if toolkit else None


def _attribute(name: str, get: Callable[[Any], Any]) -> property:
    """What a package assigns goes into the module's dictionary, where torch's own code looks."""
    return property(
        get, lambda module, value: vars(module).update({name: value}), lambda module: vars(module).pop(name, None)
    )


def _get_cuda_home(module: Any) -> Any:
    return answer_to("CUDA_HOME", lambda answers: answers.cuda_home()) or vars(module).get("CUDA_HOME")


def _from_setuptools(name: str) -> property:
    """Imported on first use, so that a `load` does not pay for it. A package may put a class of its own there."""

    def get(module: Any) -> Any:
        if name in vars(module):
            return vars(module)[name]
        with crashes.reporting():
            answer_setup_script(module.torch)
            return import_module("hipext._owner.shim.setup_script").in_place_of(name)

    return _attribute(name, get)


def _doing_nothing(theirs: Callable[..., None]) -> Callable[..., None]:
    return wraps(theirs)(lambda *_, **__: None)


def _with_old_arguments(paths: Callable[..., list[str]]) -> Callable[..., list[str]]:
    """Before torch 2.6, `include_paths` and `library_paths` took `cuda=True`."""

    @wraps(paths)
    def either(*arguments: Any, **options: Any) -> list[str]:
        __tracebackhide__ = True
        if "cuda" in options:
            arguments = (bool(options.pop("cuda")), *arguments)
        if arguments and isinstance(arguments[0], bool) and "device_type" in inspect.signature(paths).parameters:
            arguments = ("cuda" if arguments[0] else "cpu", *arguments[1:])
        return paths(*arguments, **options)

    return either


def _use_our_toolkit(module: Any) -> None:
    """hipext finds toolkits that torch does not, such as the vendors' wheels."""
    names = vars(module)
    if module.torch.version.hip and not names["ROCM_HOME"] and (root := _toolkit_root()):
        names.update(ROCM_HOME=root, HIP_HOME=os.path.join(root, "hip"), IS_HIP_EXTENSION=True)
    theirs = names["_join_cuda_home"]

    @wraps(theirs)
    def join_cuda_home(*parts: str) -> Any:
        home = _toolkit_root()
        return os.path.join(home, *parts) if home else theirs(*parts)

    names["_join_cuda_home"] = join_cuda_home


def attach(module: Any) -> None:
    """Called once torch's module has been imported."""
    names = vars(module)
    originals.remember(module)
    _use_our_toolkit(module)
    names["_jit_compile"] = jit.in_place_of(names["_jit_compile"])  # `load` and `load_inline` both end here.
    names["_get_build_directory"] = jit.with_build_dir_setting(names["_get_build_directory"])
    names["_import_module_from_library"] = jit.through_link(names["_import_module_from_library"])
    names.update({name: _doing_nothing(names[name]) for name in _PRECOMPILING if name in names})
    for name in ("include_paths", "library_paths"):
        names[name] = _with_old_arguments(names[name])
    answer_function(module, "_find_cuda_home", lambda answers: answers.cuda_home())
    answer_function(module, "_get_cuda_arch_flags", lambda answers: answers.gencode_flags())
    for name in _SETUP_NAMES:
        names.pop(name, None)
    # torch's own code needs CUDA_HOME in the dictionary, so only a class can tell an asker something else.
    members = {
        "CUDA_HOME": _attribute("CUDA_HOME", _get_cuda_home),
        **{name: _from_setuptools(name) for name in _SETUP_NAMES},
        "__dir__": lambda self: list({*names, *_SETUP_NAMES}),
        "__reduce__": lambda self: (import_module, (self.__name__,)),  # cloudpickle knows a module by its exact type.
    }
    module.__class__ = type("module", (type(module),), members)
