"""Runs programs on the GPU, in a process that a fault may end.

Arguments: the folder that holds torch, that of the libraries, and `library:program`s. Their memory is saved there.
"""

import ctypes
import sys
from importlib import import_module
from pathlib import Path

from hipext._conformance.suite import run_on_the_gpu
from hipext._errors import HipextError

if __name__ == "__main__":
    site, folder, *programs = sys.argv[1:]
    sys.path.insert(0, site)
    import_module("torch")  # It brings the GPU's runtime.
    for library, name in (program.split(":") for program in programs):
        try:
            Path(folder, name).write_bytes(run_on_the_gpu(ctypes.CDLL(f"{folder}/{library}"), name))
        except HipextError as error:
            sys.exit(str(error))
