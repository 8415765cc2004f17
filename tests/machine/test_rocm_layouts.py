"""Real builds on ROCm as each packager lays it out, and the cures for what a layout lacks."""

import os
import re
from pathlib import Path

import pytest

from hipext._machine.rocm_toolkit import find_rocm
from hipext._machine.torch_install import read_torch
from tests.rig import cuda as cuda_rig
from tests.rig import layouts
from tests.support import KERNEL, Project, executable, extension, need


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def prefix_of(source, folder, names):
    """A ROCm with only these parts of another."""
    for name in names:
        link(folder / name, source / name)
    return folder


@pytest.mark.parametrize("packager", layouts.SYSTEMS)
@pytest.mark.wide("therock", "arch", "fedora-41")
def test_a_systems_rocm_is_found_and_builds(project, old_rocm, packager):
    system = layouts.system(packager, Path(os.environ["ROCM_HOME"]))
    toolkit = find_rocm(read_torch(Path(os.environ["HIPEXT_TORCH"], "torch")), {}, system)
    assert (toolkit.origin, toolkit.release, toolkit.notices) == ("the usual prefixes", (6, 2), ())
    assert (toolkit.device_libraries / "ocml.bc").is_relative_to(system)
    assert toolkit.builtins.is_relative_to(system)
    wheel = project.configure(extension()).build(ROCM_HOME=toolkit.root)
    assert wheel.manifest["extensions"][0]["archs"] == ["gfx942"]


def test_a_rocm_built_from_source_beside_nvidias_toolkit(project, old_rocm, tmp_path, monkeypatch):
    source, nvidia = Path(os.environ["ROCM_HOME"]), need(cuda_rig.toolkit)
    prefix = prefix_of(source, tmp_path / "rocm_sdk_612", ["include", "amdgcn", "share"])
    link(prefix / "bin/clang++", source / "llvm/bin/clang++")
    executable(prefix / "bin/hipcc", "exit 1")
    monkeypatch.delenv("ROCM_HOME")
    path = os.pathsep.join([str(nvidia / "bin"), str(prefix / "bin"), os.environ["PATH"]])
    wheel = project.configure(extension()).build("--archs", "gfx906", PATH=path, CUDA_HOME=nvidia)
    assert f"in {prefix} (PATH)" in wheel.log
    assert wheel.manifest["extensions"][0]["archs"] == ["gfx906"]


def test_a_clusters_rocm_with_each_part_in_a_prefix_of_its_own(project, old_rocm, tmp_path):
    """As Spack installs it. Each message's variable is set in turn. HIP's version file is missing too."""
    source = Path(os.environ["ROCM_HOME"])
    variables = {"ROCM_HOME": prefix_of(source, tmp_path / "hip", ["include"])}
    project.configure(extension())
    assert "Set HIP_CLANG_PATH" in project.fail(**variables)
    assert "(HIP_CLANG_PATH) has no clang++" in project.fail(**variables, HIP_CLANG_PATH=tmp_path)
    variables["HIP_CLANG_PATH"] = layouts.system("arch", source) / "opt/rocm/llvm/bin"
    assert "set HIP_DEVICE_LIB_PATH" in project.fail(**variables)
    variables["HIP_DEVICE_LIB_PATH"] = source / "amdgcn/bitcode"
    assert project.build(**variables).compiled == {"k.cu"}


def test_hip_path_brings_no_header_of_another_rocm(project, old_rocm, tmp_path):
    other = Project(tmp_path / "other").write({"include/thrust/complex.h": ""}).root
    project.configure(extension(), {"k.cu": f"#include <thrust/complex.h>\n{KERNEL}"})
    assert "'thrust/complex.h' file not found" in project.fail(HIP_PATH=other)


def test_libhipcxx_in_hipccl_is_on_the_include_path(project, old_rocm, tmp_path):
    root = prefix_of(Path(os.environ["ROCM_HOME"]), tmp_path / "rocm", ["include/hip", "llvm", "amdgcn", "share"])
    Project(root).write({"include/hipccl/hip/std/version": "#define FROM_HIPCCL 1\n"})
    use = "#include <hip/std/version>\nstatic_assert(FROM_HIPCCL);\n"
    project.configure(extension(sources=["k.cu", "a.cpp"]), {"k.cu": use + KERNEL, "a.cpp": use})
    assert project.build(ROCM_HOME=root).compiled == {"k.cu", "a.cpp"}


def test_the_debian_packages_that_a_message_names_hold_the_missing_headers(project, rocm, tmp_path):
    source = Path(os.environ["ROCM_HOME"])
    root = prefix_of(source, tmp_path / "rocm", ["include/hip", "llvm", "amdgcn", "share", "lib"])
    # What each package that the rig unpacks puts in `include`.
    folders = {"librocthrust-dev": "thrust", "libhipblas-dev": "hipblas", "libhipblas-common-dev": "hipblas-common"}
    files = {"a.cpp": "#include <cublas_v2.h>\n", "k.cu": f"#include <thrust/version.h>\n{KERNEL}"}
    project.configure(extension(sources=files), files)
    while folders:
        package = re.search(r"Install (\S+) \(Debian", project.fail("--jobs", "1", ROCM_HOME=root))[1]
        prefix_of(source, root, [f"include/{folders.pop(package)}"])
    assert project.build(ROCM_HOME=root).manifest["backend"] == "rocm"
