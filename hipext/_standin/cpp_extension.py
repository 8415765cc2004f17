"""`torch.utils.cpp_extension` under the stand-in.

torch's own module is imported as usual, so it has every name of its release. Those that build are then replaced.
"""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

from hipext._standin import jit
from hipext._standin.questions import attribute, function_for_asker, give_attributes, value_for_asker

_SETUP_NAMES = ("BuildExtension", "CppExtension", "CUDAExtension")
# Both write into torch's own folder. hipext keeps precompiled headers in its cache.
_PRECOMPILING = ("_check_and_build_extension_h_precompiler_headers", "remove_extension_h_precompiler_headers")


def _toolkit_root() -> str | None:
    toolkit = import_module("hipext._standin.machine").this_host().toolkit
    return str(toolkit.root) if toolkit else None


def _from_setuptools(name: str) -> property:
    """Imported on first use, so that a `load` does not pay for it. A package may put a class of its own there."""

    def get(module: Any) -> Any:
        if name in vars(module):
            return vars(module)[name]
        return getattr(import_module("hipext._standin.setup_script"), name)

    return attribute(name, get)


def _with_old_arguments(paths: Callable[..., list[str]]) -> Callable[..., list[str]]:
    """Before torch 2.6, `include_paths` and `library_paths` took `cuda=True`."""

    @wraps(paths)
    def either(*arguments: Any, **options: Any) -> list[str]:
        if "cuda" in options:
            arguments = (bool(options.pop("cuda")),)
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

    def join_cuda_home(*parts: str) -> Any:
        home = _toolkit_root()
        return os.path.join(home, *parts) if home else theirs(*parts)

    names["_join_cuda_home"] = join_cuda_home


def attach(module: Any) -> None:
    """Called once torch's module has been imported."""
    names = vars(module)
    _use_our_toolkit(module)
    names["_jit_compile"] = jit.in_place_of(names["_jit_compile"])  # `load` and `load_inline` both end here.
    names["_get_build_directory"] = jit.with_build_dir_setting(names["_get_build_directory"])
    names["_import_module_from_library"] = jit.through_link(names["_import_module_from_library"])
    names.update(dict.fromkeys(_PRECOMPILING, lambda *_, **__: None))
    for name in ("include_paths", "library_paths"):
        names[name] = _with_old_arguments(names[name])
    for name in _SETUP_NAMES:
        names.pop(name, None)
    attributes = {
        "CUDA_HOME": value_for_asker("CUDA_HOME", "CUDA_HOME", lambda answers: answers.cuda_home()),
        "_find_cuda_home": function_for_asker("_find_cuda_home", lambda answers: answers.cuda_home()),
        "_get_cuda_arch_flags": function_for_asker("_get_cuda_arch_flags", lambda answers: answers.gencode_flags()),
    }
    give_attributes(module, attributes | {name: _from_setuptools(name) for name in _SETUP_NAMES})
