"""Run in a child process: load binaries and packages beside torch, and write down how each went as soon as it is known.

Arguments: the file to write, and one with `trial_import.Conditions` and the items. This file imports nothing of hipext.
"""

import ctypes
import gc
import importlib
import importlib.util
import json
import re
import site
import sys
import traceback
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import Any


class _Finder:
    """Gives one module from its new binary, where the package's folder may still hold the old one."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return self._spec if name == self._spec.name else None


def _load(path: str, name: str, request: dict[str, Any]) -> object:
    if not path:
        if request["guards"] and name not in request["guards"]:
            return importlib.import_module(request["guards"][0]).load(name)
        return importlib.import_module(name)
    if not name:
        ctypes.CDLL(path)
        return None
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    if request["through_package"]:
        sys.meta_path.insert(0, _Finder(spec))
        return importlib.import_module(name)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def _functions(owner: Any, prefix: str = "") -> Iterator[tuple[str, list[str]]]:
    for name, member in vars(owner).items():
        if isinstance(member, type) and not prefix:
            yield from _functions(member, f"{name}.")
        elif callable(member) and not name.startswith("_pybind11"):
            # pybind11 starts a docstring with the signature, and numbers the overloads.
            text = getattr(owner, name).__doc__ or ""
            signatures = re.findall(
                rf"^(?:\d+\. )?({re.escape(name)}\((?!\*args, \*\*kwargs\)$).*)$", text, re.MULTILINE
            )
            yield prefix + name, signatures or [name]


def _schemas() -> set[str]:
    return set(map(str, sys.modules["torch"]._C._jit_get_all_schemas()))


def _interface(path: str, name: str, request: dict[str, Any]) -> dict[str, Any]:
    before = _schemas()
    module = _load(path, name, request)
    return {
        "operators": {schema.partition("(")[0]: [schema] for schema in sorted(_schemas() - before)},
        "functions": dict(_functions(module)) if module else {},
    }


def _result(path: str, name: str, request: dict[str, Any]) -> dict[str, Any]:
    try:
        if request["lists_interface"]:
            return {"interface": _interface(path, name, request)}
        _load(path, name, request)
    except BaseException as error:
        return {
            "failure": str(error).removeprefix(f"{path}: ").strip() or type(error).__name__,
            "traceback": traceback.format_exc().strip(),
            "lacks_module": isinstance(error, ModuleNotFoundError),
            "failed_module": error.name if isinstance(error, ImportError) else None,
        }
    return {}


def main() -> None:
    report, request_file = sys.argv[1:]
    with open(request_file, "rb") as stream:
        request = json.load(stream)
    sys.dont_write_bytecode = True  # The folders may lead into the environment.
    place = [*sys.path, request["before"]].index(request["before"]) if request["before"] else 0
    sys.path[place:place] = request["folders"]
    if request["reads_path_files"]:
        site.addsitedir(request["folders"][0])
    if request["driver_stub"]:
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:  # A build machine has no driver, and the toolkit's stub answers to the same name.
            ctypes.CDLL(request["driver_stub"])
    gc.disable()  # Looking for garbage among torch's objects, now and at exit, would take a third of the time.
    importlib.import_module("torch")
    gc.freeze()
    gc.enable()
    with open(report, "w", encoding="utf-8", buffering=1) as results:
        for path, name in request["items"]:
            print(json.dumps(_result(path, name, request)), file=results)


if __name__ == "__main__":
    main()
