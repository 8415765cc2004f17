"""Run in a child process: load extensions, and write down the operators and functions that each adds.

Arguments: the file to write, the unpacked wheel, its modules as JSON, and the folders to import torch from.
This file imports nothing of hipext.
"""

import ctypes
import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterator
from typing import Any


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


def main() -> None:
    report, folder, modules, *sites = sys.argv[1:]
    sys.path[:0] = [folder, *sites]
    import torch

    def schemas() -> set[str]:
        return set(map(str, torch._C._jit_get_all_schemas()))

    interface = {}
    for name, (file, importable) in json.loads(modules).items():
        before, functions, path = schemas(), {}, os.path.join(folder, file)
        if importable:
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec and spec.loader
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            functions = dict(_functions(module))
        else:
            ctypes.CDLL(path)
        operators = {schema.partition("(")[0]: [schema] for schema in sorted(schemas() - before)}
        interface[name] = {"operators": operators, "functions": functions}
    with open(report, "w", encoding="utf-8") as stream:
        json.dump(interface, stream)


if __name__ == "__main__":
    main()
