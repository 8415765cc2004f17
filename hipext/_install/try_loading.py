"""Run in a child process: load binaries beside torch, and write down how each went as soon as that is known.

Arguments: the file to write, and a JSON list of each binary's path and module name. This file imports nothing of
hipext.
"""

import ctypes
import importlib.util
import json
import sys


def main() -> None:
    report, binaries = sys.argv[1:]
    importlib.import_module("torch")
    with open(report, "w", encoding="utf-8", buffering=1) as stream:
        for path, name in json.loads(binaries):
            try:
                if name:
                    spec = importlib.util.spec_from_file_location(name, path)
                    assert spec and spec.loader
                    spec.loader.exec_module(importlib.util.module_from_spec(spec))
                else:
                    ctypes.CDLL(path)
                failure = ""
            except Exception as error:
                failure = str(error).removeprefix(f"{path}: ") or type(error).__name__
            print(json.dumps(failure), file=stream)


if __name__ == "__main__":
    main()
