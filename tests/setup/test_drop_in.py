"""A `setup.py` with only the import changed."""

import json
import sys
import tarfile

import pytest

from hipext import BuildExtension, CUDAExtension, HipextError
from hipext._setup.extension import read_extension
from tests.rig import rocm as rocm_rig
from tests.rig import rocm_torch
from tests.support import KERNEL, hipext, need, python, run, stub_torch


def test_both_vendors_and_the_difference_between_them(project, cuda, tmp_path):
    project.fixture("pybind")
    amd = {"HIPEXT_TORCH": need(rocm_torch.overlay), "ROCM_HOME": need(rocm_rig.toolkit)}
    builds = {"cuda": project.build("--archs", "7.5 9.0"), "rocm": project.build("--archs", "gfx1151", **amd)}
    assert [wheel.manifest["extensions"][0]["archs"] for wheel in builds.values()] == [["9.0"], ["gfx1151"]]
    assert "dropped nvcc flags that ROCm's compiler has no exact equivalent for: --use_fast_math." in builds["rocm"].log
    assert "raised -std=c++17 to C++20" in builds["cuda"].log
    assert not any("_hipext" in name for name in builds["cuda"].names())
    assert builds["cuda"].python("import legacy_ops, legacy_plain; print(legacy_ops.checked(5))") == "5"

    for (name, wheel), environ in zip(builds.items(), [{}, amd], strict=True):
        (tmp_path / f"{name}.json").write_text(hipext("inspect", "--load", "--json", wheel.path, **environ).stdout)
    compared = hipext("inspect", "--json", tmp_path / "cuda.json", tmp_path / "rocm.json", fails=True)
    attend, paged = json.loads(compared.stdout)["differences"]
    assert ("softcap" in attend["first"][0], "softcap" in attend["second"][0]) == (True, False)
    assert (paged["name"], paged["second"]) == ("paged", None)
    assert "do not differ" in hipext("inspect", tmp_path / "rocm.json", tmp_path / "rocm.json").stdout


def test_without_the_backend(project, cuda):
    setup = """
        from setuptools import setup
        from hipext import BuildExtension, CUDAExtension
        setup(
            name="demo", version="1", packages=["demo"],
            ext_modules=[
                CUDAExtension("top", ["k.cu", "other.cu"], dlink=True, cuda={"include_dirs": ["inc"]}),
                CUDAExtension("demo._amd", ["amd.cu"], backends=["rocm"]),
            ],
            cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True, use_ninja=False)},
        )
    """
    files = {
        "k.cu": "#include <x.h>\n__global__ void k() { f(); }",
        "other.cu": "__device__ void f() {}",
        "amd.cu": KERNEL,
    }
    project.write({"setup.py": setup, "demo/__init__.py": "", "inc/x.h": "__device__ void f();", **files})
    run(sys.executable, "setup.py", "build_ext", "--inplace", "sdist", cwd=project.root)
    assert (project.root / "top.so").exists()
    assert (
        python("from demo import _hipext as h; print(h.load('top').__name__, list(h.skipped))", project.root)
        == "top ['_amd']"
    )
    with tarfile.open(project.root / "dist/demo-1.tar.gz") as archive:
        assert {"demo-1/amd.cu", "demo-1/inc/x.h"} <= set(archive.getnames())


def test_constructing_needs_no_torch_and_writes_nothing(tmp_path):
    code = "import sys, hipext; hipext.CUDAExtension('a', ['a.cu'], rocm={}); print('torch' in sys.modules)"
    assert run(sys.executable, "-c", code, cwd=tmp_path).stdout == "False\n"
    assert not list(tmp_path.iterdir())


def test_torchs_arguments():
    module = CUDAExtension(
        "a",
        ["a.cu"],
        define_macros=[("A", None)],
        undef_macros=["B"],
        extra_compile_args=["-O2"],
        py_limited_api=True,
        dlink_libraries=["device"],
        optional=True,
    )
    module.define_macros.append(("LATE", "1"))
    read = read_extension(module)
    assert (read.defines, read.flags, read.cxx_flags) == (("A", "LATE=1"), ("-O2", "-UB"), ("-O2", "-UB"))
    assert (read.abi3, read.rdc, read.libraries, read.optional) == ((3, 10), True, ("device",), True)
    assert issubclass(BuildExtension.with_options(use_ninja=True), BuildExtension)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"rocm": {"arch": ["gfx942"]}}, "Did you mean 'archs'"), ({"extra_compile_args": {"hipcc": []}}, "not 'hipcc'")],
)
def test_a_mistake_names_the_extension(arguments, message):
    with pytest.raises(HipextError, match=f"setup.py: ops.*{message}"):
        read_extension(CUDAExtension("ops", ["a.cu"], **arguments))


def test_plan_reads_setup_py(project, tmp_path):
    torch = stub_torch(tmp_path, cuda="13.0")
    assert json.loads(hipext("plan", project.fixture("pybind").root, "--torch", torch, "--json").stdout)["extensions"][
        0
    ]["archs"] == ["8.0", "9.0"]
