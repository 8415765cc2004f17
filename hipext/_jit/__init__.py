"""`hipext.load` and `hipext.load_inline`: torch's arguments, on hipext's plan and graph."""

import importlib.util
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from hipext._cache.entries import hold_until_exit
from hipext._errors import HipextError
from hipext._jit.store import Call, Product, find_built, folder_for, inline_sources

StrPath = str | os.PathLike[str]

_modules: dict[Path, ModuleType] = {}
_is_for_torch = ContextVar("is_for_torch", default=False)


@contextmanager
def in_place_of_torch() -> Iterator[None]:
    """Within this, `load` serves a package that called torch's."""
    token = _is_for_torch.set(True)
    try:
        yield
    finally:
        _is_for_torch.reset(token)


def _import(name: str, path: Path) -> ModuleType:
    __tracebackhide__ = True  # What a module raises as it starts is its own.
    if path not in _modules:
        # pybind11 hands back the module that it already made under a name, so a changed one needs another.
        taken = any(known.name == path.name for known in _modules)
        spec = importlib.util.spec_from_file_location(f"v{len(_modules)}.{name}" if taken else name, path)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        _modules[path] = module
    return _modules[path]


def _strings(value: StrPath | Iterable[StrPath] | None) -> tuple[str, ...]:
    if isinstance(value, str | os.PathLike):
        return (os.fspath(value),)
    return tuple(os.fspath(item) for item in value or ())


def load(
    name: str,
    sources: StrPath | Sequence[StrPath],
    extra_cflags: Sequence[str] | None = None,
    extra_cuda_cflags: Sequence[str] | None = None,
    extra_sycl_cflags: Sequence[str] | None = None,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[StrPath] | None = None,
    build_directory: StrPath | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
) -> ModuleType | str:
    """Build an extension for the running torch if need be, and load it.

    Returns the module; or the file's path, where `is_python_module` is false. The arguments are those of
    `torch.utils.cpp_extension.load`. The GPU's headers and libraries are always at hand, whatever `with_cuda` says.
    """
    import torch

    if with_sycl:
        raise HipextError("hipext builds for CUDA, ROCm and the CPU, not for SYCL.")
    if is_python_module and is_standalone:
        raise HipextError("is_python_module and is_standalone exclude each other. Pass is_python_module=False.")
    product: Product = "library"
    if is_python_module:
        product = "module"
    elif is_standalone:
        product = "program"
    call = Call(
        name=name,
        sources=tuple(map(os.path.abspath, _strings(sources))),
        cxx_flags=_strings(extra_cflags),
        flags=_strings(extra_cuda_cflags),
        link_flags=_strings(extra_ldflags),
        include_dirs=tuple(os.path.abspath(folder.strip()) for folder in _strings(extra_include_paths)),
        product=product,
        folder=folder_for(name, build_directory),
        is_for_torch=_is_for_torch.get(),
    )
    with ExitStack() as held:
        if not (path := find_built(call, held)):
            from hipext._jit.build import build_and_publish

            path = build_and_publish(call, held, verbose=verbose)
        if is_standalone:
            hold_until_exit(path.parent)
        try:
            if is_python_module:
                return _import(name, path)
            if not is_standalone:
                torch.ops.load_library(str(path))
        except (ImportError, OSError) as failure:
            from hipext._jit.explain import load_error

            raise load_error(call, path, failure) from failure.__cause__
    return str(path)


def _bindings(functions: str | Sequence[str] | Mapping[str, str], *, translate_errors: bool) -> list[str]:
    documented = functions if isinstance(functions, Mapping) else {name: name for name in _strings(functions)}
    target = "torch::wrap_pybind_function({})" if translate_errors else "{}"
    lines = [
        f"  m.def({json.dumps(name)}, {target.format(name)}, {json.dumps(text, ensure_ascii=False)});"
        for name, text in documented.items()
    ]
    return ["PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {", *lines, "}"]


def load_inline(
    name: str,
    cpp_sources: str | Sequence[str],
    cuda_sources: str | Sequence[str] | None = None,
    sycl_sources: str | Sequence[str] | None = None,
    functions: str | Sequence[str] | Mapping[str, str] | None = None,
    extra_cflags: Sequence[str] | None = None,
    extra_cuda_cflags: Sequence[str] | None = None,
    extra_sycl_cflags: Sequence[str] | None = None,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[StrPath] | None = None,
    build_directory: StrPath | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
) -> ModuleType | str:
    """`load`, from strings. The arguments are those of `torch.utils.cpp_extension.load_inline`."""

    def joined(headers: list[str], texts: Iterable[str]) -> str:
        includes = [] if no_implicit_headers else [f"#include <{header}>" for header in headers]
        return "\n".join([*includes, "#line 1", *texts, ""])

    bindings = [] if functions is None else _bindings(functions, translate_errors=with_pytorch_error_handling)
    files = {"main.cpp": joined(["torch/extension.h"], [*_strings(cpp_sources), *bindings])}
    if cuda_sources:
        files["cuda.cu"] = joined(["torch/types.h", "cuda.h", "cuda_runtime.h"], _strings(cuda_sources))
    with inline_sources(folder_for(name, build_directory), files) as sources:
        return load(
            name,
            sources,
            extra_cflags=extra_cflags,
            extra_cuda_cflags=extra_cuda_cflags,
            extra_ldflags=extra_ldflags,
            extra_include_paths=extra_include_paths,
            build_directory=build_directory,
            verbose=verbose,
            with_sycl=with_sycl or bool(sycl_sources),
            is_python_module=is_python_module,
        )
