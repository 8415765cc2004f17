"""Run in a child process: load binaries and packages beside torch, and write down how each went as soon as it is known.

Arguments: the file to write, and one with the request. This file imports nothing of hipext.
"""

import ctypes
import importlib
import importlib.util
import json
import site
import sys
from importlib.machinery import ModuleSpec


class _Finder:
    """Gives one module from its new binary, where the package's folder may still hold the old one."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return self._spec if name == self._spec.name else None


def _load(path: str, name: str, *, through_package: bool) -> None:
    if not path:
        importlib.import_module(name)
    elif not name:
        ctypes.CDLL(path)
    else:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        if through_package:
            sys.meta_path.insert(0, _Finder(spec))
            importlib.import_module(name)
        else:
            spec.loader.exec_module(importlib.util.module_from_spec(spec))


def main() -> None:
    report, request_file = sys.argv[1:]
    with open(request_file, "rb") as stream:
        request = json.load(stream)
    sys.dont_write_bytecode = True  # The view's folders lead into the environment.
    real, view = request["site"], request["view"]
    sys.path.insert(sys.path.index(real) if real in sys.path else len(sys.path), view)
    if request["has_new_paths"]:
        site.addsitedir(view)
    importlib.import_module("torch")
    with open(report, "w", encoding="utf-8", buffering=1) as results:
        for path, name in request["items"]:
            try:
                _load(path, name, through_package=request["through_package"])
                result = ["", False]
            except BaseException as error:
                text = str(error).removeprefix(f"{path}: ") or type(error).__name__
                result = [text, isinstance(error, ModuleNotFoundError)]
            print(json.dumps(result), file=results)


if __name__ == "__main__":
    main()
