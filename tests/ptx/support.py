"""Device code as a real ROCm build compiles it, for one target after another."""

import shutil
import sys

from hipext._conformance import suite
from tests.conformance.simulator import Simulator
from tests.support import KERNEL, executable, extension

# In the place of a compiler cache. The object that it leaves is of a trivial kernel, which saves the second compile.
_KEEP = """
import os, subprocess, sys
folder, flags, *command = sys.argv[1:]
targets = [word for word in command if word.startswith("--offload-arch=")]
sources = [word for word in command if os.path.basename(word) in ("k.cu", "k.hip")]
for target in targets if sources else ():
    alone = [word for word in command[:-1] if word == target or word not in targets]
    output = f"{folder}/{target.partition('=')[2]}"
    subprocess.run([*alone, output, "--offload-device-only", *flags.split()], check=True)
os.execvp(command[0], [f"{folder}/trivial.hip" if word in sources else word for word in command])
"""


def device_code(project, tmp_path, source, targets, flags, more=""):
    """The path of what the compiler makes of `source` with `flags`, for each target."""
    shutil.copytree(suite.PROGRAMS, project.root, dirs_exist_ok=True)
    project.configure(extension(more=more), {"k.cu": source})
    (tmp_path / "keep.py").write_text(_KEEP)
    (tmp_path / "trivial.hip").write_text(KERNEL)
    launcher = executable(tmp_path / "keep", f'exec {sys.executable} {tmp_path}/keep.py {tmp_path} "{flags}" "$@"')
    project.build("--archs", " ".join(targets), "--launcher", launcher)
    return {target: tmp_path / target for target in targets}


def simulator(project, tmp_path, source, target, more=""):
    ir = device_code(project, tmp_path, source, [target], "-S -emit-llvm", more)[target]
    return Simulator(ir, 64 if target.startswith("gfx9") else 32)
