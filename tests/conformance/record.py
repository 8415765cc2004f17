"""Records the programs' values, on a machine with nvcc, torch and an NVIDIA GPU of compute capability 9.0 or later."""

import argparse
import ctypes
import lzma
import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from hipext._conformance import suite

TORCH = Path(find_spec("torch").origin).parent


def save(library, program, folder):
    memory = suite.run_on_the_gpu(ctypes.CDLL(library), program)
    (folder / f"{program}.xz").write_bytes(lzma.compress(suite.values_in(memory)))


def record(source, folder):
    """Each program gets a process of its own, since a fault spoils the GPU's context."""
    with tempfile.TemporaryDirectory() as scratch:
        library = f"{scratch}/programs.so"
        flags = ["-std=c++20", "-arch=sm_90", "--expt-relaxed-constexpr", "-w", "-shared", "-Xcompiler=-fPIC"]
        if subprocess.run(["nvcc", *flags, f"-I{TORCH}/include", source, "-o", library]).returncode:
            return False
        spawn = multiprocessing.get_context("spawn")
        children = [spawn.Process(target=save, args=(library, one.name, folder)) for one in suite.programs_in(source)]
        for child in children:
            child.start()
            child.join()
        return not any(child.exitcode for child in children)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", type=Path, default=suite.sources())
    parser.add_argument("--into", type=Path, default=suite.RECORDED)
    arguments = parser.parse_args()
    with ThreadPoolExecutor() as pool:
        sys.exit(not all(list(pool.map(lambda source: record(source, arguments.into), arguments.sources))))
