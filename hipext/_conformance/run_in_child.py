"""Runs a library's programs on the GPU, in a process that a fault may end.

Arguments: the folder that holds torch, the library, and the programs. Each one's memory is saved beside the library.
"""

import ctypes
import sys
from importlib import import_module
from pathlib import Path

from hipext._conformance.suite import run_on_the_gpu
from hipext._errors import HipextError

if __name__ == "__main__":
    site, path, *names = sys.argv[1:]
    sys.path.insert(0, site)
    import_module("torch")  # It brings the GPU's runtime.
    library = ctypes.CDLL(path)
    for name in names:
        try:
            Path(path).with_name(name).write_bytes(run_on_the_gpu(library, name))
        except HipextError as error:
            sys.exit(str(error))
