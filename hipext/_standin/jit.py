"""torch's `load` and `load_inline`, on hipext's."""

import inspect
import os
import re
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from hipext import _console as console
from hipext import _jit
from hipext._errors import HipextError
from hipext._host.files import replacing
from hipext._standin.questions import tell_answers

_loaded: dict[str, ModuleType] = {}
"""By the path of the binary."""


def _device_flags(flags: list[str] | None) -> list[str] | None:
    import torch

    text = " ".join(flags or ())
    if torch.version.hip or not re.search(r"-(gencode|generate-code|arch|gpu-architecture)\b", text):
        return flags
    from hipext._standin.arguments import for_own_gpu

    return list(map(shlex.quote, for_own_gpu(shlex.split(text))))


def _link_into(folder: str, name: str, binary: str) -> None:
    """Packages look for the result where torch's builder leaves it."""
    link = Path(folder, name)
    if os.path.realpath(link) != os.path.realpath(binary):
        with suppress(OSError), replacing(link) as temporary:
            temporary.symlink_to(os.path.relpath(binary, folder))


def _make_importable(name: str, module: ModuleType) -> None:
    """Older releases of torch left it in `sys.modules`, and packages rely on that. It hides no other module."""
    if sys.modules[name] in _loaded.values() if name in sys.modules else not find_spec(name):
        sys.modules[name] = module
    _loaded[os.path.realpath(str(module.__file__))] = module


def _load(name: str, build_directory: str, extra_cuda_cflags: list[str] | None, **options: Any) -> ModuleType | str:
    tell_answers()
    options.pop("keep_intermediates", None)
    # Only a module's name has to be an identifier.
    identifier = name if options["is_python_module"] else re.sub(r"\W|^(?=\d)", "_", name)
    flags = _device_flags(extra_cuda_cflags)
    try:
        with _jit.unadopted():
            result = _jit.load(identifier, build_directory=build_directory, extra_cuda_cflags=flags, **options)
    except HipextError as failure:
        console.error(failure)  # Many packages catch it, and go on in silence without their kernels.
        raise failure.with_traceback(None) from None
    binary = result if isinstance(result, str) else str(result.__file__)
    _link_into(build_directory, name if options["is_standalone"] else f"{name}.so", binary)
    if isinstance(result, ModuleType):
        _make_importable(name, result)
    return result


def in_place_of(theirs: Callable[..., Any]) -> Callable[..., Any]:
    """`_jit_compile`, with the arguments that it has in this release of torch."""

    @wraps(theirs)
    def jit_compile(*arguments: Any, **options: Any) -> Any:
        try:
            given = inspect.signature(theirs).bind(*arguments, **options).arguments
        except TypeError:
            return theirs(*arguments, **options)  # Packages tell torch's releases apart by the text of this error.
        if given.get("with_sycl") or any(str(source).endswith(".sycl") for source in given["sources"]):
            return theirs(*arguments, **options)
        known = inspect.signature(_jit.load).parameters
        return _load(**{name: value for name, value in given.items() if name in known})

    return jit_compile


def with_build_dir_setting(theirs: Callable[[str, bool], str]) -> Callable[..., str]:
    @wraps(theirs)
    def get_build_directory(name: str, verbose: bool) -> str:
        if not (chosen := os.environ.get("HIPEXT_BUILD_DIR")):
            return theirs(name, verbose)
        (folder := Path(os.path.expanduser(chosen), name)).mkdir(parents=True, exist_ok=True)
        return str(folder)

    return get_build_directory


def through_link(theirs: Callable[[str, str, bool], Any]) -> Callable[..., Any]:
    """`_import_module_from_library`. A pybind11 module that is already loaded cannot be made a second time."""

    @wraps(theirs)
    def import_module_from_library(module_name: str, path: str, is_python_module: bool) -> Any:
        module = _loaded.get(os.path.realpath(Path(path, f"{module_name}.so"))) if is_python_module else None
        return module or theirs(module_name, path, is_python_module)

    return import_module_from_library
