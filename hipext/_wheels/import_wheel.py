"""Run in a child process: import an unpacked wheel's packages, and load its extensions as they would.

Arguments: the folder, a JSON object with `guards`, `extensions` and `driver`, and the folders to import torch from.
This file imports nothing of hipext.
"""

import ctypes
import importlib
import json
import sys


def main() -> None:
    folder, request, *sites = sys.argv[1:]
    wanted = json.loads(request)
    sys.path[:0] = [folder, *sites]
    if wanted["driver"]:
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:  # A build machine has no driver, and the toolkit's stub answers to the same name.
            ctypes.CDLL(wanted["driver"])
    importlib.import_module("torch")
    guards = [importlib.import_module(name) for name in wanted["guards"]]
    load = guards[0].load if guards else importlib.import_module
    for name in wanted["extensions"]:
        load(name)


if __name__ == "__main__":
    main()
