"""`hipext install` of packages that are written for torch's builder, through real pip and uv."""

import json
import re
from pathlib import Path

import pytest

from hipext._wheels.manifest import FILE_NAME as MANIFEST
from tests.owner.conftest import MODULE
from tests.owner.owners import binary, commit_all, only_pip, only_uv
from tests.support import run

pytestmark = pytest.mark.any_rocm
_BUILD_SYSTEM = '[build-system]\nrequires = %s\nbuild-backend = "setuptools.build_meta"\n'
_ANSWER = "import torch; from theirs import _C; print(_C.answer)"
_DOES_NOT_LOAD = MODULE.replace("return module;", 'return PyErr_Format(PyExc_ImportError, "not today");')
_WITH_TORCHS_HEADER = """\
#include <torch/extension.h>
torch::Tensor doubled(const torch::Tensor& x) { return x * 2; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("doubled", &doubled); }
"""


@only_pip
def test_a_package_with_torchs_header_under_default_settings(owner, package, monkeypatch):
    monkeypatch.delenv("HIPEXT_LAUNCHER")
    owner.install(package.setup(files={"module.cpp": _WITH_TORCHS_HEADER}).root)
    assert owner.ask("import torch; from theirs import _C; print(_C.doubled(torch.arange(3)).tolist())") == "[0, 2, 4]"


@pytest.mark.wide("uv")
def test_a_folder_with_build_requirements_and_dependencies(owner, package):
    owner.publish("torch", "9.0")
    owner.publish("build_helper", "2.0", requires=["torch"])
    owner.publish("dependency", "3.0")
    package.setup(
        """
        import build_helper
        from torch.utils.cpp_extension import CUDA_HOME
        options["install_requires"] = ["torch", "dependency"]
        options["ext_modules"] = options["ext_modules"] if CUDA_HOME else []
        """,
        {"pyproject.toml": _BUILD_SYSTEM % '["setuptools<75", "torch==9.0", "build_helper"]'},
    )
    result = owner.install("--upgrade", "--archs", "gfx1100", package.root)
    assert "theirs 1.0, built here\n  theirs._C: gfx1100; loads\n" in result.stdout
    assert "hipext: answered setup.py: CUDA_HOME is" in result.stderr
    assert "kernel.cu" in result.stderr
    assert all(line.startswith("hipext: ") for line in result.stderr.splitlines())
    assert owner.ask(_ANSWER) == "42"
    assert {path.name.partition("-")[0] for path in owner.site.glob("[bdt]*.dist-info")} >= {"dependency", "theirs"}
    assert not list(owner.site.glob("build_helper*"))
    assert [path.name for path in owner.site.glob("torch-*")] == [f"torch-{owner.torch_version}.dist-info"]


@only_pip
def test_a_git_url_is_built_anew_for_another_gpu(owner, package, tmp_path):
    commit_all(package.setup().root)
    (tmp_path / "requirements.txt").write_text(f"# Kernels\ntheirs @ git+{package.root.as_uri()}\n")
    for target in ("gfx942", "gfx1100"):
        report = json.loads(owner.install("--json", "--archs", target, "-r", "requirements.txt").stdout)
        assert [one["archs"] for one in report["packages"][0]["extensions"]] == [[target]]


@only_uv
def test_an_indexs_wheel_for_the_other_vendor_is_built_from_its_source(owner, package):
    owner.publish_native(binary("libc10_cuda.so"))
    owner.publish_source(package.setup().root, "theirs-1.0")
    assert "theirs._C: gfx942; loads" in owner.install("theirs").stdout
    assert owner.ask(_ANSWER) == "42"


@only_uv
def test_a_wheel_that_setup_py_supplies_for_the_other_vendor(owner, package):
    theirs = owner.publish_native(binary("libc10_cuda.so"))
    package.setup(f"""
        import shutil
        from setuptools.command.bdist_wheel import bdist_wheel
        class Cached(bdist_wheel):
            def run(self):
                os.makedirs(self.dist_dir, exist_ok=True)
                shutil.copy({str(theirs)!r}, self.dist_dir)
        options["cmdclass"]["bdist_wheel"] = Cached
    """)
    assert "the wheel that setup.py supplied is not used" in owner.install(package.root).stderr
    assert owner.ask(_ANSWER) == "42"


@only_uv
def test_a_compile_error_is_one_short_message(owner, package):
    package.setup(files={"kernel.cu": "__global__ void kernel() { misspelt(); }\n"})
    message = owner.refuses(package.root)
    assert "kernel.cu:1" in message
    log = Path(message.partition("The full log is ")[2].splitlines()[0])
    assert "misspelt" in log.read_text()
    assert not log.is_relative_to(package.root)
    assert message.endswith("The environment is as it was.\n")
    assert len(message.splitlines()) < 20


@pytest.mark.wide("pip")
def test_a_refused_editable_keeps_the_binary_that_works(owner, package, tmp_path):
    if owner.installer == "uv":  # One of the two has a package that lies outside its project.
        (tmp_path / "elsewhere").mkdir()
        (package.root / "theirs").symlink_to(tmp_path / "elsewhere")
    owner.has("dependency", "1.0")
    owner.publish("dependency", "2.0")
    assert "_C: gfx942; loads" in owner.install("-e", package.setup().root).stdout
    package.setup("options['install_requires'] = ['dependency>=2']", {"module.cpp": _DOES_NOT_LOAD})
    assert "not today" in owner.refuses("--allow-no-kernels", "-e", package.root)
    assert owner.ask(_ANSWER) == "42"
    owner.install("-e", package.write({"module.cpp": MODULE.replace("42", "43")}).root)
    assert owner.ask(_ANSWER) == "43"
    [manifest] = owner.site.glob(f"theirs-*.dist-info/{MANIFEST}")
    manifest.write_text(re.sub(r'"2\.\d+\.\d+\+', '"2.3.0+', manifest.read_text()))
    assert "theirs 1.0 does not fit" in owner.hipext("doctor").stdout
    next((package.root / "theirs").glob("_C*.so")).touch()  # As if it had been built again in another way.
    assert "does not fit" not in owner.hipext("doctor").stdout


@only_uv
def test_a_crash_of_setup_py_is_one_line_with_its_place(owner, package):
    package.write({"setup.py": "from torch.utils import cpp_extension\ncpp_extension.CUDA_HOME\nNone < 1\n"})
    [error] = [line for line in owner.install(package.root, fails=True).stderr.splitlines() if "error:" in line]
    assert error.endswith("between instances of 'NoneType' and 'int' (at line 3 of a setup.py)")


@only_pip
def test_setup_pys_own_commands(owner, package):
    package.setup()
    for answer, command in enumerate(["develop", "install"]):
        owner.own_installer("uninstall", "--yes", "theirs")
        package.write({"module.cpp": MODULE.replace("42", str(answer))})
        run(owner.python, "-m", "hipext", "run", "--", owner.python, "setup.py", command, cwd=package.root)
        assert owner.ask(_ANSWER) == str(answer)


def test_on_cuda(cuda, make_owner, package):
    owner = make_owner("uv")
    assert "theirs._C: 8.0; loads" in owner.install(package.setup().root).stdout
    [built] = owner.site.glob("theirs/_C*.so")
    owner.publish_native(built.read_bytes(), name="optional", init="")
    assert "will not run, since it has no code for 7.5" in owner.install("optional", "--archs", "7.5").stdout
