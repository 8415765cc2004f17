"""Header folders that a build requirement brings, and a build that is switched off."""

import os
import shutil
import tarfile

import pytest

from tests.support import Project, extension

SOURCE = '#include <theirs/value.h>\nextern "C" int answer() { return VALUE; }\n'


def install_headers(site, value, more=""):
    files = {"headers/__init__.py": "raise RuntimeError('imported')", "headers/include/theirs/value.h": more}
    files["headers/include/theirs/value.h"] += f"#define VALUE {value}\n"
    Project(site).write(files)
    return {"PYTHONPATH": site}


@pytest.mark.parametrize("key", ["include-dirs", "system-include-dirs"])
def test_they_follow_the_package_and_not_its_place(project, cpu, tmp_path, key):
    table = extension(sources=["a.cpp"], more=f'backends = ["cpu"]\n{key} = ["{{package:headers}}/include"]')
    project.configure(table, {"a.cpp": SOURCE})
    first = project.build(**install_headers(tmp_path / "first", 1))
    assert first.answer == 1
    released = shutil.copytree(first.path.parent, tmp_path / "released")
    lookup = ("--prebuilt=auto", "--prebuilt-urls", released)

    # An isolated build has its requirements in a new folder each time.
    shutil.rmtree(tmp_path / "first")
    assert project.build(**install_headers(tmp_path / "second", 1)).compiled == set()
    assert "Building from source" not in project.build(*lookup, PYTHONPATH=tmp_path / "second").log
    assert project.build(*lookup, **install_headers(tmp_path / "third", 2)).answer == 2


@pytest.mark.any_rocm
def test_they_are_translated_and_stay_out_of_the_sdist(project, rocm, tmp_path):
    site = project.root / ".venv/lib/site-packages"
    variables = install_headers(
        site, 3, "#include <cuda_runtime.h>\ninline cudaError_t fine() { return cudaSuccess; }\n"
    )
    project.configure(extension(more='include-dirs = ["{package:headers}/include"]'), {"k.cu": SOURCE})
    wheel = project.build(**variables)
    assert wheel.compiled == {"k.cu"} and list(wheel.manifest["read"]) == ["k.cu"]
    with tarfile.open(tmp_path / project.hook("build_sdist", tmp_path, **variables).value) as archive:
        assert "value.h" not in map(os.path.basename, archive.getnames())


def test_a_switched_off_build_needs_no_sources_and_no_compiler(project, cuda, tmp_path):
    switch = "[[tool.hipext.overrides]]\nif.env.DEMO_SKIP_BUILD = true\nskip = true\n"
    project.configure(extension(sources=["submodule/*.cu"]) + switch)
    bare = {"DEMO_SKIP_BUILD": "1", "CUDA_HOME": tmp_path / "absent", "CXX": "absent"}
    assert project.hook("get_requires_for_build_wheel", **bare).value == []
    wheel = project.build(**bare)
    assert "DEMO_SKIP_BUILD=1" in wheel.python("from demo import _hipext; print(_hipext.skipped['_C'])")
