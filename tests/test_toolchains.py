"""The same projects on old and new toolchains: ROCm 6.2 and 7.2, CUDA 12, and the oldest dependencies."""

import os
import re
import sys
import venv
from pathlib import Path
from types import SimpleNamespace

import pytest

from hipext._archs.parse import parse_either
from hipext._compile.hip_clang import _can_compress
from tests.rig import layouts, old_cuda, old_dependencies, rocm_torch
from tests.support import REPOSITORY, Project, extension, need, run, torch_path
from tests.test_example import fatbin_targets

pytestmark = pytest.mark.slow

TORCH_IMPORTS = ["torchgen", "typing_extensions.py", "numpy", "numpy.libs", "sympy", "mpmath"]


def new_environment(folder, torch_site):
    """Gives the Python of a user's environment, which has links to that torch and to what it imports."""
    venv.create(folder)
    site = next(folder.glob("lib/*/site-packages"))
    for name in ("torch", "nvidia", "_rocm_sdk_core", *TORCH_IMPORTS):
        for source in (torch_site / name, rocm_torch.TORCH.parent / name):
            if source.exists() and not (site / name).exists():
                (site / name).symlink_to(source)
    return folder / "bin/python"


def pip_install(user, wheelhouse, *words):
    pip = [sys.executable, "-m", "pip", "--python", user]
    result = run(*pip, "install", "--verbose", "--no-deps", "--find-links", wheelhouse, *words)
    return result.stdout + result.stderr


def install_and_run_the_example(project, user, wheelhouse):
    log = pip_install(user, wheelhouse, "-C", "archs=gfx1100", project.copy_of(REPOSITORY / "example_pkg").root)
    assert "up's gradient matches the reference" in run(user, "-m", "swiglu", cwd=user.parent).stdout
    return log


def test_pip_installs_the_example_for_rocm_6_2_with_clang_19(project, old_rocm, tmp_path, wheelhouse, monkeypatch):
    user = new_environment(tmp_path / "user", Path(os.environ["HIPEXT_TORCH"]))
    monkeypatch.delenv("HIPEXT_TORCH")
    log = install_and_run_the_example(project, user, wheelhouse)
    assert "Successfully installed hipext-example-1.0.0+rocm6.2" in log
    [manifest] = tmp_path.glob("user/lib/*/site-packages/hipext_example-*/**/hipext.json")
    assert "clang version 19." in manifest.read_text()


def test_pip_installs_the_example_from_the_core_of_the_pip_sdk(project, tmp_path, wheelhouse):
    log = install_and_run_the_example(project, new_environment(tmp_path / "user", need(layouts.pip_sdk)), wheelhouse)
    assert "Successfully installed hipext-example-1.0.0+rocm7.2" in log
    assert "_rocm_sdk_core (the pip SDK)" in log
    assert "rocm[devel]" not in log


@pytest.mark.wide
def test_the_template_on_rocm_6_2(old_rocm, cli, tmp_path):
    cli("init", tmp_path / "ops")
    site = Project(tmp_path / "ops").build().install()
    assert "2 passed" in run(sys.executable, "-m", "pytest", cwd=tmp_path / "ops", PYTHONPATH=torch_path(site)).stdout


@pytest.mark.wide
def test_the_kernel_suite_on_rocm_6_2(project, old_rocm):
    wheel = project.copy_of(REPOSITORY / "kernels").build("--archs", "gfx1100")
    assert {one["name"]: one["archs"] for one in wheel.manifest["extensions"]} == {"hipext_kernels._C": ["gfx1100"]}
    report = run(sys.executable, "-m", "hipext_kernels", PYTHONPATH=torch_path(wheel.install())).stdout
    assert "No kernel ran" in report


@pytest.mark.parametrize("more", ["", "rdc = true"])
@pytest.mark.wide("old_rocm")
def test_host_code_converts_to_16_bit_floats(project, each_rocm, more):
    """clang makes these conversions calls of its own library, some of which the libgcc of gcc 12 lacks."""
    source = """
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        __global__ void fill(__nv_bfloat16* x, __nv_bfloat16 value) { *x = value; }
        extern "C" void start(__nv_bfloat16* x, float value) { fill<<<1, 1>>>(x, __float2bfloat16(value)); }
        extern "C" float through_bf16(float value) { return __bfloat162float(__float2bfloat16(value)); }
        extern "C" float through_half(float value) { return __half2float(__float2half(value)); }
        extern "C" float through_clangs_own(float value) { volatile __bf16 narrow = (__bf16)value; return narrow; }
        """
    wheel = project.configure(extension(more=more), {"k.cu": source}).build()
    rounded = wheel.python("""
        import ctypes, demo._C
        library = ctypes.CDLL(demo._C.__file__)
        for function in (library.through_bf16, library.through_half, library.through_clangs_own):
            function.restype = ctypes.c_float
            print(function(ctypes.c_float(1.007)))
        """)
    assert rounded.split() == ["1.0078125", "1.0068359375", "1.0078125"]


def code_object_versions(wheel):
    """Of the uncompressed code objects in the binary. The ABI version in an ELF header is 2 less."""
    [name] = [name for name in wheel.names() if name.endswith(".so")]
    return {abi[0] + 2 for abi in re.findall(rb"\x7fELF\x02\x01\x01\x40(.)", wheel.read(name), re.DOTALL)}


def test_an_old_runtime_gets_code_that_it_can_read_from_any_clang(project, old_rocm):
    wheel = project.configure(extension()).build()
    assert code_object_versions(wheel) == {5}
    project.configure(extension(more='rocm.archs = ["gfx11-generic"]'))
    assert "not supported by ROCm 6.2" in project.fail("--archs", "gfx1100")


@pytest.mark.parametrize(
    ("runtime", "arch", "is_compressed"),
    [((6, 4), "gfx1100", True), ((6, 4), "gfx11-generic", False), ((7, 0), "gfx11-generic", True)],
)
def test_generic_code_is_not_compressed_for_a_runtime_below_7(runtime, arch, is_compressed):
    assert _can_compress(SimpleNamespace(hip=runtime, clang=19), runtime, parse_either(arch)) == is_compressed


def test_the_newer_targets_that_clang_22_has(project, rocm, cli):
    archs = ["gfx11-generic", "gfx1250", "gfx1251"]
    wheel = project.configure(extension(more='rocm.needs = ["wmma"]')).build("--archs", " ".join(archs))
    assert cli("inspect", wheel.path)["wheels"][0]["binaries"][0]["targets"] == {"rocm": archs}


def test_the_cure_for_a_missing_cuda_12_builds(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPEXT_TORCH", str(need(old_cuda.overlay)))
    monkeypatch.setenv("HIPEXT_ARCHS", "7.0 9.0a")
    project.fixture("twins").edit("pyproject.toml", '"8.0"', '"7.0", "9.0a"')
    cure = f"conda install -c conda-forge {' '.join(old_cuda.PACKAGES)}"
    assert cure in project.fail(CUDA_HOME=tmp_path)
    prefix = need(old_cuda.toolkit)
    wheel = project.build(CONDA_PREFIX=prefix, PATH=f"{prefix / 'bin'}:{os.environ['PATH']}")
    assert "+cu128." in wheel.path.name
    assert fatbin_targets(*wheel.unpack().glob("twins/_C*.so")) == {"7.0", "9.0a"}
    assert wheel.python("import twins; print(twins._hipext.backend)", LD_LIBRARY_PATH=prefix / "lib") == "cuda"


def test_the_oldest_dependencies(project, cuda, tmp_path, wheelhouse):
    user = new_environment(tmp_path / "user", rocm_torch.TORCH.parent)
    pip_install(user, wheelhouse, *wheelhouse.glob("hipext-*.whl"))
    [site] = tmp_path.glob("user/lib/*/site-packages")
    (site / "oldest.pth").write_text(f"import site; site.addsitedir({str(need(old_dependencies.site))!r})\n")
    assert run(user, "-c", "import setuptools; print(setuptools.__version__)").stdout.startswith("77.0.")

    def hipext(*words):
        return run(user, "-m", "hipext", *words, cwd=tmp_path)

    hipext("build", project.fixture("twins").root, "--out", tmp_path / "wheels")
    assert "It would load here" in hipext("inspect", *tmp_path.glob("wheels/*.whl")).stdout
    hipext("index", tmp_path / "wheels")
    lookup = ["-C", "prebuilt=only", "-C", f"prebuilt-urls={(tmp_path / 'wheels').as_uri()}"]
    pip_install(user, wheelhouse, "--no-build-isolation", *lookup, project.root)
    built = run(user, "-c", "import torch, twins; print(twins._hipext.built['_C'])", cwd=tmp_path).stdout
    assert built == "['8.0']\n"
