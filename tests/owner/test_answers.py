"""Who is told what about CUDA."""

import json
import os
import shutil
import textwrap

import pytest

_QUESTIONS = """\
import json, os, shutil, subprocess, torch
def ask(builder):
    return {
        "home": builder.CUDA_HOME,
        "found": builder._find_cuda_home(),
        "variable": os.getenv("CUDA_HOME"),
        "version": torch.version.cuda,
        "which": shutil.which("nvcc"),
        "nvcc": subprocess.getoutput("nvcc --version"),
        "system": os.system("nvcc -V >/dev/null 2>&1"),
        "available": torch.cuda.is_available(),
        "archs": torch.cuda.get_arch_list(),
        "child": subprocess.getoutput("env | grep -c cuda-answers"),
    }
"""
_ASK = """\
import library
from torch.utils import cpp_extension
print(json.dumps([ask(cpp_extension), library.ask(cpp_extension)]))
"""


@pytest.fixture
def asked(package, under_run):
    def call(file, more=""):
        package.write({"library.py": _QUESTIONS, file: _QUESTIONS + textwrap.dedent(more) + _ASK})
        result = under_run(file, cwd=package.root)
        return *json.loads(result.stdout), result.stderr

    return call


@pytest.mark.any_rocm
@pytest.mark.parametrize("file", ["setup.py", "compiles_at_import.py"])
def test_only_the_asker_hears_of_cuda(rocm, asked, file):
    own, library, log = asked(file, "# Nobody has tried ROCm.\nflags = ['WITH_HIP', 'It needs no ROCm']\n")
    assert own["home"] == own["found"] == own["variable"]
    assert own["which"] == f"{own['home']}/bin/nvcc"
    assert (own["version"], own["system"], own["child"]) == ("12.4", 0, "0")
    assert "release 12.4," in own["nvcc"]
    assert (own["archs"], "sm_80" in library["archs"]) == (["sm_80"], False)
    assert own["available"] == (file == "setup.py")
    assert [library[key] for key in ("home", "variable", "version", "available")] == [None, None, None, False]
    assert "cuda-answers" not in str(library)
    assert "hipext" not in library["nvcc"]
    [line] = [line for line in log.splitlines() if line.startswith("hipext:")]
    assert line.startswith(f"hipext: answered {file}: CUDA_HOME is ")
    assert "torch.version.cuda is 12.4" in line


@pytest.mark.any_rocm
def test_a_package_that_knows_rocm_is_told_the_truth(rocm, asked):
    own, library, log = asked("setup.py", "on_amd = getattr(torch.version, 'hip', None)\n")
    assert own == library
    assert "answered" not in log


@pytest.mark.parametrize("command", ["['hipcc', '--version']", "'hipcc --version', shell=True"])
def test_a_setup_script_finds_a_hipcc_that_is_not_on_path(rocm, package, under_run, command):
    if shutil.which("hipcc"):
        pytest.skip("this machine has hipcc on PATH")
    package.write(
        {"setup.py": f"import subprocess, torch.utils.cpp_extension\nsubprocess.run({command}, check=True)\n"}
    )
    result = under_run("setup.py", cwd=package.root)
    assert "HIP version: 7.2" in result.stdout
    assert f"hipcc is in {os.environ['ROCM_HOME']}/bin" in result.stderr


def test_on_cuda_the_home_is_the_toolkit_that_builds(cuda, package, under_run, tmp_path, monkeypatch):
    home = os.environ["CUDA_HOME"]
    monkeypatch.delenv("CUDA_HOME")
    (tmp_path / "site/nvidia").mkdir(parents=True)
    (tmp_path / "site/nvidia/cu13").symlink_to(home)
    script = """\
        import os, shutil
        nvcc = shutil.which("nvcc")
        import torch
        from torch.utils.cpp_extension import CUDA_HOME, include_paths
        print(nvcc, CUDA_HOME, include_paths(cuda=True)[-1], os.environ["TORCH_CUDA_ARCH_LIST"])
        print(torch.cuda.get_device_capability())
    """
    package.write({"setup.py": script})
    result = under_run("setup.py", settings=["--archs", "8.9"], cwd=package.root, PYTHONPATH=tmp_path / "site")
    first, capability = result.stdout.splitlines()
    nvcc, told, headers, archs = first.split()
    assert (nvcc, headers, archs, capability) == (f"{told}/bin/nvcc", f"{told}/include", "8.9", "(8, 9)")
    assert os.path.exists(nvcc)


@pytest.mark.any_rocm
def test_torch_compile_still_traces_through_the_questions(gpu, under_run):
    code = """\
        import os, types, torch
        torch.cuda.get_device_properties = lambda device: types.SimpleNamespace(major=9, minor=4)
        def double(x):
            is_plain = not torch.cuda.is_available() and (torch.version.cuda or torch.version.hip)
            is_plain = is_plain and torch.cuda.get_device_capability() == (9, 4)
            has_variables = os.environ["PATH"] and not (os.environ.get("ABSENT") or os.getenv("CUDA_PATH"))
            return x * 2 if is_plain and has_variables else x
        print(torch.compile(double, backend="eager", fullgraph=True)(torch.ones(1)).item())
    """
    assert under_run("-c", textwrap.dedent(code)).stdout == "2.0\n"


_CAPABILITY = """\
import torch
from . import _C
def heard():
    return torch.cuda.get_device_capability(), torch.version.cuda
"""


@pytest.mark.any_rocm
@pytest.mark.parametrize("installer", ["pip"])
def test_a_package_that_was_compiled_as_cuda_hears_its_capability(owner, package):
    owner.install(package.setup(files={"theirs/__init__.py": _CAPABILITY}).root)
    code = "import theirs, torch\nprint(theirs.heard())\n"
    code += "try: torch.cuda.get_device_capability()\nexcept Exception: print('no GPU')"
    assert owner.hipext("run", "--", owner.python, "-c", code).stdout.splitlines() == ["((8, 0), None)", "no GPU"]
