"""Packages that compile when they are run."""

import pytest

from tests.owner.conftest import MODULE
from tests.support import KERNEL

_PRIVATE_NAMES = """\
import importlib, os, shutil
from torch.utils import cpp_extension as builder
assert os.path.isfile(os.path.join(builder._find_cuda_home(), "bin", "nvcc"))
folder = builder._get_build_directory("theirs_jit", verbose=False)
print(os.path.exists(os.path.join(folder, "theirs_jit.so")))
sources, flags = ["module.cpp", "kernel.cu"], ["-gencode", "arch=compute_75,code=compute_75", "-Xptxas -O3"]
options = dict(with_cuda=None, is_python_module=True, is_standalone=False)
try:
    builder._jit_compile("theirs_jit", sources, [], flags, [], [], folder, True, **options)
except TypeError as error:
    assert "_jit_compile() missing" in str(error)
    options["with_sycl"] = None
    module = builder._jit_compile("theirs_jit", sources, [], flags, None, [], [], folder, True, **options)
assert importlib.import_module("theirs_jit") is module
assert builder._import_module_from_library("theirs_jit", folder, True) is module
print(module.answer)
"""


@pytest.mark.any_rocm
@pytest.mark.wide("cuda")
def test_through_torchs_private_names(gpu, package, under_run):
    package.write({"module.cpp": MODULE, "kernel.cu": KERNEL, "main.py": _PRIVATE_NAMES})
    first = under_run("main.py", cwd=package.root)
    assert first.stdout.split() == ["False", "42"]
    assert f"theirs_jit: {gpu.one}\n" in first.stderr
    again = under_run("main.py", cwd=package.root)
    assert again.stdout.split() == ["True", "42"]
    assert "kernel.cu" not in again.stderr


def test_load_and_load_inline_see_an_edit(package, under_run):
    script = """\
        import pathlib
        from torch.utils.cpp_extension import load, load_inline
        source = pathlib.Path("module.cpp")
        print(load("edited", source.name).answer)
        load("edited", source.name)
        source.write_text(source.read_text().replace("42", "43"))
        print(load("edited", source.name).answer)
        print(load_inline("inline", source.read_text(), no_implicit_headers=True, use_pch=True).answer)
    """
    package.write({"module.cpp": MODULE, "main.py": script})
    result = under_run("main.py", cwd=package.root)
    assert result.stdout.split() == ["42", "43", "43"]
    assert result.stderr.count("hipext: compiling edited, which may take minutes.") == 2


def test_a_failure_that_the_package_catches_is_not_silent(package, under_run):
    script = """\
        import traceback
        from torch.utils.cpp_extension import load
        try:
            load("broken", "module.cpp")
        except RuntimeError as error:
            assert "absent.h" in str(error)
            print(*(frame.name for frame in traceback.extract_tb(error.__traceback__)))
    """
    package.write({"module.cpp": "#include <absent.h>\n", "main.py": script})
    result = under_run("main.py", cwd=package.root)
    assert "hipext: error: module.cpp failed:" in result.stderr
    assert "Add its folder to CPATH." in result.stderr
    assert result.stdout.split() == ["<module>", "load", "jit_compile", "_load"]
