"""The hooks, called directly."""

import sys
import tarfile

import pytest

from tests.support import KERNEL, Wheel, extension, run, stub_torch

EVERY_BACKEND = {
    "csrc/cuda/a.cu": '#include "../../shared/deep.inl"',
    "csrc/rocm/b.hip": "#include <api.h>",
    "csrc/rocm/beside.h": "",
    "csrc/cpu/c.cpp": "",
    "csrc/extra.cu": "",
    "shared/deep.inl": "",
    "include/api.h": "",
    "vendor/lib/detail/x.hpp": "",
    "lib/libseven.a": "",
    "tools/make.py": "",
    "tools/kernel.jinja": "",
}


def members(path):
    with tarfile.open(path) as archive:
        return {name.partition("/")[2] for name in archive.getnames()}


def test_an_sdist_made_with_no_torch_holds_every_backend(project, tmp_path):
    table = f"""
        {extension(more='backends = ["cuda", "rocm", "cpu"]')}
        cuda.sources = ["csrc/cuda/*.cu"]
        cpu.libraries = ["seven"]
        cpu.library-dirs = ["lib"]
        cpu.sources = ["csrc/cpu/*.cpp"]
        rocm.sources = ["csrc/rocm/*.hip", "{{out}}/*.hip"]
        rocm.include-dirs = ["include"]
        rocm.system-include-dirs = ["vendor"]
        rocm.generate = [["{{python}}", "tools/make.py", "{{out}}"]]
        [[tool.hipext.overrides]]
        if.env.EXTRA = true
        sources = ["csrc/extra.cu"]
    """
    junk = {
        "build/hipext/old/stale.h": "",
        "demo/_hipext.py": "",
        "notes.txt": "",
        "MANIFEST.in": "global-include *.h\nprune csrc",
    }
    before = project.configure(table, EVERY_BACKEND | junk).snapshot()
    bare = {"HIPEXT_TORCH": tmp_path / "absent", "CUDA_HOME": tmp_path / "absent"}
    assert (
        project.hook("get_requires_for_build_sdist", **bare).value
        == project.hook("get_requires_for_build_wheel", **bare).value
        == []
    )
    names = members(tmp_path / project.hook("build_sdist", tmp_path, **bare).value)
    assert names >= {*EVERY_BACKEND, "k.cu", "pyproject.toml", "PKG-INFO", "demo/__init__.py"}
    assert not names & {"build/hipext/old/stale.h", "demo/_hipext.py", "notes.txt"}
    assert project.hook("prepare_metadata_for_build_wheel", tmp_path, **bare).value == "demo-1.0.dist-info"
    assert project.snapshot() == before


def test_an_sdist_cannot_hold_what_lies_outside(project, tmp_path):
    project.configure(extension(), {"k.cu": f'#include "../common.h"\n{KERNEL}', "../common.h": ""})
    assert "../common.h, which lies outside" in project.hook("build_sdist", tmp_path, fails=True).stderr
    script = (
        "import hipext.backend as b\ntry: b.build_sdist('dist')\nexcept b.UnsupportedOperation: print('wheel only')"
    )
    assert run(sys.executable, "-c", script, cwd=project.root).stdout.endswith("wheel only\n")


@pytest.mark.parametrize(("requirement", "warned"), [("torch", True), ("Torch>=2.6", True), ("torch==2.14.1", False)])
def test_a_loose_torch_among_the_build_requirements(project, tmp_path, cli, requirement, warned):
    project.configure(extension()).edit("pyproject.toml", '["hipext"]', f'["hipext", "{requirement}"]')
    notices = cli("plan", project.root, "--torch", stub_torch(tmp_path, cuda="13.0"))["notices"]
    assert any("names torch" in notice for notice in notices) == warned


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ({}, "1.0+cpu.torch2.14"),
        ({"sdist": True}, "1.0+cpu.torch2.14"),
        ({"metadata": True}, "1.0+cpu.torch2.14"),
        ({"metadata": True, "sdist": True}, "1.0-0cputorch2.14"),
        ({"metadata": True, "uv": True}, "1.0-0cputorch2.14"),
        ({"uv": True}, "1.0+cpu.torch2.14"),
        ({"uv": True, "sdist": True}, "1.0-0cputorch2.14"),
        ({"uv": True, "cached": True}, "1.0-0cputorch2.14"),
        ({"style": "build-tag"}, "1.0-0cputorch2.14"),
        ({"style": "none", "metadata": True}, "1.0"),
        ({"style": "local", "metadata": True, "uv": True}, "1.0+cpu.torch2.14"),
        ({"version": "1.2.dev3+gabc"}, "1.2.dev3+gabc.cpu.torch2.14"),
    ],
)
@pytest.mark.slow
def test_the_label_rule(project, tmp_path, case, name):
    project.configure(extension(more="optional = true"), {"PKG-INFO": ""} if case.get("sdist") else {})
    project.edit("pyproject.toml", '"1.0"', f'"{case.get("version", "1.0")}"')
    project.write({"../out/CACHEDIR.TAG": ""} if case.get("cached") else {})
    settings = {"label-style": case.get("style", "auto"), "torch": stub_torch(tmp_path, "2.14.1+cpu")}
    environ = {"UV": "/bin/uv"} if case.get("uv") else {}
    metadata = (
        case.get("metadata")
        and tmp_path / project.hook("prepare_metadata_for_build_wheel", tmp_path, settings, **environ).value
    )
    wheel = Wheel(
        tmp_path / "out/x" / project.hook("build_wheel", tmp_path / "out/x", settings, metadata, **environ).value
    )
    assert wheel.path.name.startswith(f"demo-{name}-cp3")
    version, _, build = name.partition("-")
    stated = wheel.read(f"demo-{version}.dist-info/METADATA")
    assert f"\nVersion: {version}\n".encode() in stated
    assert not metadata or stated == (metadata / "METADATA").read_bytes()
    assert (f"Build: {build}\n".encode() in wheel.read("/WHEEL")) == bool(build)


def test_setuptools_keeps_its_own_configuration(project, cpu, tmp_path):
    project.fixture("twins").edit(
        "pyproject.toml", 'version = "1.0"', 'dynamic = ["version"]\nscripts.twins = "twins:answer"'
    )
    project.write(
        {
            "pyproject.toml": (project.root / "pyproject.toml").read_text()
            + '[tool.setuptools]\ndynamic.version.attr = "twins.about.VERSION"\npackage-data.twins = ["*.json"]',
            "twins/about.py": 'VERSION = "3.1"',
            "twins/table.json": "{}",
            "build/lib/twins/stale.py": "",
        }
    )
    result = project.hook("build_wheel", tmp_path, {"--build-option": "--build-number 7", "job": "2"})
    wheel = Wheel(tmp_path / result.value)
    assert wheel.path.name.startswith("twins-3.1+cpu.torch2.14-7-")
    assert {name for name in wheel.names() if name.startswith("twins/") and ".so" not in name} == {
        f"twins/{name}" for name in ("__init__.py", "_hipext.py", "about.py", "table.json")
    }
    assert b"twins = twins:answer" in wheel.read("entry_points.txt")
    assert "Did you mean 'jobs'?" in result.stderr


def test_a_package_that_setuptools_overlooks(project, cpu):
    project.configure(extension(sources=["src/a.cpp"], more='backends = ["cpu"]'), {"src/a.cpp": ""})
    assert "setuptools does not package demo" in project.fail()


def test_a_wrong_project_table_gives_no_traceback(project):
    project.configure(extension()).edit("pyproject.toml", 'version = "1.0"', "version = 1")
    assert "project.version" in project.fail()


def test_compiler_wheels_are_asked_for_only_when_needed(project, cuda, tmp_path):
    hidden = {"CUDA_HOME": tmp_path / "absent"}
    project.configure(extension(), {"a.cpp": ""})
    assert project.hook("get_requires_for_build_wheel").value == []
    assert project.hook("get_requires_for_build_editable", **hidden).value == [
        "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*"
    ]
    assert project.configure(extension(sources=["a.cpp"])).hook("get_requires_for_build_wheel", **hidden).value == []
