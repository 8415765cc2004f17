"""hipext's commands hold all that torch's own builder would pass."""

import json
import re
import shlex
from pathlib import Path

from tests.support import KERNEL, extension, python

# Stops torch where it would run its ninja file, and lets its link command show.
STOCK = """
import json, os, subprocess, setuptools
from torch.utils import cpp_extension
os.chdir({root!r})
commands = []
def show(folder, *arguments, **options):
    commands.extend(subprocess.check_output(["ninja", "-t", "commands"], cwd=folder, text=True).splitlines())
    print(json.dumps([commands, module.libraries, module.library_dirs]), flush=True)
    os._exit(0)
cpp_extension._run_ninja_build = show
module = cpp_extension.CUDAExtension("demo._C", ["k.cu", "a.cpp"], extra_compile_args={{"cxx": [], "nvcc": []}})
cmdclass = {{"build_ext": cpp_extension.BuildExtension}}
setuptools.setup(script_args=["-q", "build_ext"], ext_modules=[module], cmdclass=cmdclass)
"""
_MATTERS = re.compile(r"-D|-std=|--expt|-gencode|--offload-arch|-f(no-)?gpu-rdc|-fPIC")
_OUR_OWN = ("-DHIPEXT_", "-D__hipext_", "-DTORCH_HIP_VERSION=")


def essentials(command):
    return {word.strip("'") for word in shlex.split(command) if _MATTERS.match(word.strip("'"))}


def test_flags_folders_and_libraries(project, gpu, tmp_path):
    files = {"k.cu": f"// TORCH_EXTENSION_NAME\n{KERNEL}", "a.cpp": "// TORCH_EXTENSION_NAME\n"}
    project.configure(extension(sources=files), files).build()
    ours = project.commands()
    project.root = tmp_path / "stock"
    script = STOCK.format(root=str(project.write(files).root))
    archs = {"TORCH_CUDA_ARCH_LIST": "8.0", "PYTORCH_ROCM_ARCH": "gfx942"}
    theirs, libraries, _ = json.loads(python(script, **archs).splitlines()[-1])

    for source in (r"-c \S*/k\.(cu|hip) ", r"-c \S*/a\.cpp "):
        [mine], [stock] = (
            [command for command in commands if re.search(source, command)] for commands in (ours, theirs)
        )
        assert {flag for flag in essentials(mine) if not flag.startswith(_OUR_OWN)} == essentials(stock)
        in_torch = [Path(word[2:]).parts for word in shlex.split(stock) if re.match(r"-I.*/torch/include", word)]
        assert len(in_torch) >= 2
        assert all(f"-isystem .torch/{'/'.join(parts[parts.index('torch') + 1 :])} " in mine for parts in in_torch)
    assert set(re.findall(r" -l(?::lib)?(\w+)", ours[-1])) == set(libraries)
