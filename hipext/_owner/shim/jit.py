"""torch's `load` and `load_inline`, on hipext's."""

import inspect
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from hipext import _console as console
from hipext import _jit
from hipext._errors import HipextError
from hipext._owner.shim import crashes
from hipext._owner.shim.callers import caller_knows_rocm
from hipext._owner.shim.originals import edited_flags
from hipext._owner.shim.questions import tell_answers
from hipext._plan.flag_paths import C_AS_CXX, rooted
from hipext._system.files import replacing

_FLAG_PARAMETERS = ("extra_cflags", "extra_cuda_cflags", "extra_ldflags")
_NINJA_ESCAPE = re.compile(r"\$(?:([$ :])|\{[\w.-]+\}|[\w-]+)")
_loaded: dict[str, ModuleType] = {}
"""By the path of the binary."""


def _words(flags: Iterable[str] | None, folder: str) -> list[str]:
    """torch writes flags into a ninja file as they are, and ninja has a shell run them in the build directory."""
    text = " ".join(flag.strip() for flag in flags or ())
    if not re.search(r"[$`*~]", text):
        with suppress(ValueError):
            return rooted(shlex.split(text), folder)
    from hipext._system.process import last_line, probe

    os.makedirs(folder, exist_ok=True)
    shell = probe(["/bin/sh", "-c", "printf '%s\\0' " + _NINJA_ESCAPE.sub(r"\1", text)], cwd=folder)
    if shell.returncode:
        raise HipextError(f"the flags {text} cannot be read: {last_line(shell.stderr)}")
    return rooted(filter(None, shell.stdout.split("\0")), folder)


def _flags(given: Mapping[str, Any], folder: str) -> dict[str, list[str]]:
    import torch

    host, device, link = (_words(given[name], folder) for name in _FLAG_PARAMETERS)
    knows_rocm = bool(torch.version.hip) and caller_knows_rocm()
    if knows_rocm:  # torch gives hipcc the host's flags too. It does not give them to nvcc, which the others expect.
        device = [*host, *device]
    elif not torch.version.hip and re.search(r"-(gencode|generate-code|arch|gpu-architecture)\b", " ".join(device)):
        from hipext._owner.shim.arguments import for_own_gpu

        device = for_own_gpu(device)
    if any(str(source).endswith(".c") for source in given["sources"]):
        host.append(C_AS_CXX)
    link = [re.sub(r"\$(ORIGIN|\{ORIGIN\})", lambda _: folder, word) for word in link]  # The binary is kept elsewhere.
    for_host, for_device = edited_flags(knows_rocm=knows_rocm)
    lists = (for_host + host, for_device + device, link)
    return {name: list(map(shlex.quote, words)) for name, words in zip(_FLAG_PARAMETERS, lists, strict=True)}


def _link_into(folder: str, name: str, binary: str) -> str:
    """Packages look for the result where torch's builder leaves it. Gives that path, if the link can be made."""
    link = Path(folder, name)
    if os.path.realpath(link) != os.path.realpath(binary):
        try:
            with replacing(link) as temporary:
                temporary.symlink_to(os.path.relpath(binary, folder))
        except OSError:
            return binary
    return os.path.join(folder, name)


def _make_importable(name: str, module: ModuleType) -> None:
    """Older releases of torch left it in `sys.modules`, and packages rely on that. It hides no other module."""
    is_ours = sys.modules.get(name) in _loaded.values()
    if is_ours or (name not in sys.modules and not find_spec(name)):
        sys.modules[name] = module
    _loaded[os.path.realpath(str(module.__file__))] = module


def _load(name: str, build_directory: str, **options: Any) -> ModuleType | str:
    tell_answers()
    # Only a module's name has to be an identifier.
    identifier = name if options["is_python_module"] else re.sub(r"\W|^(?=\d)", "_", name)
    try:
        options |= _flags(options, os.path.abspath(build_directory))
        with _jit.in_place_of_torch():
            result = _jit.load(identifier, build_directory=build_directory, **options)
    except (HipextError, OSError) as failure:
        console.error(failure)  # Many packages catch it, and go on in silence without their kernels.
        raise failure.with_traceback(None) from None
    if isinstance(result, str):
        return _link_into(build_directory, name if options["is_standalone"] else f"{name}.so", result)
    _link_into(build_directory, f"{name}.so", str(result.__file__))
    _make_importable(name, result)
    return result


def in_place_of(theirs: Callable[..., Any]) -> Callable[..., Any]:
    """`_jit_compile`, with the arguments that it has in this release of torch."""

    @wraps(theirs)
    def jit_compile(*arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        try:
            given = inspect.signature(theirs).bind(*arguments, **options).arguments
        except TypeError:
            return theirs(*arguments, **options)  # Packages tell torch's releases apart by the text of this error.
        if given.get("with_sycl") or any(str(source).endswith(".sycl") for source in given["sources"]):
            return theirs(*arguments, **options)
        if given["is_python_module"] and given["is_standalone"]:
            return theirs(*arguments, **options)  # It refuses.
        known = inspect.signature(_jit.load).parameters
        with crashes.reporting():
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
