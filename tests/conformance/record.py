"""Records the expected values, on a machine with nvcc and an NVIDIA GPU of compute capability 9.0 or later.

python tests/conformance/record.py
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
SOURCES = sorted((HERE / "programs").glob("*.cu"))
RECORDED = HERE / "recorded.npz"
BLOCK, THREADS, MOST_ROWS = (16, 15), 240, 1024
_MAIN = """
#include <cstdio>
int main() {
  static uint32_t host[(kThreads + 2) * kMostRows];
  uint32_t* device;
  cudaMalloc(&device, sizeof host);
  for (auto program : {%s}) {
    cudaMemset(device, 0, sizeof host);
    program<<<1, dim3(kColumns, kLines)>>>(device, device + kThreads * kMostRows, device + (kThreads + 1) * kMostRows);
    cudaMemcpy(host, device, sizeof host, cudaMemcpyDeviceToHost);
    if (const cudaError_t error = cudaGetLastError()) {
      return fprintf(stderr, "a program failed: %%s\\n", cudaGetErrorString(error)), 1;
    }
    fwrite(host, sizeof host, 1, stdout);
  }
}
"""


def programs_in(*sources):
    return [name for source in sources for name in re.findall(r"(?m)^PROGRAM\((\w+)\)", source.read_text())]


def all_programs(sources):
    """One source, since the compilers' own headers take most of the time."""
    return "".join(f'#include "programs/{source.name}"\n' for source in sources)


def rows_of(memory):
    """A program's values, and the line that wrote each row, from the memory that it was given."""
    values, lines, _ = np.split(memory, [THREADS * MOST_ROWS, (THREADS + 1) * MOST_ROWS])
    count = np.count_nonzero(lines)
    return values.reshape(MOST_ROWS, THREADS)[:count], lines[:count]


def main(nvcc="nvcc", *flags):
    programs = programs_in(*SOURCES)
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "all.cu"), Path(folder, "all")
        source.write_text(all_programs(SOURCES) + _MAIN % ", ".join(programs))
        command = [nvcc, "-std=c++17", "-arch=sm_90", "--expt-relaxed-constexpr", "-w", f"-I{HERE}", *flags]
        subprocess.run([*command, source, "-o", program], check=True)
        output = subprocess.run([program], stdout=subprocess.PIPE, check=True).stdout
    memories = np.frombuffer(output, np.uint32).reshape(len(programs), -1)
    np.savez_compressed(RECORDED, **{name: rows_of(one)[0] for name, one in zip(programs, memories, strict=True)})


if __name__ == "__main__":
    main(*sys.argv[1:])
