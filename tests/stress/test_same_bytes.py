"""Two clean builds with `SOURCE_DATE_EPOCH`."""

import os
import shutil

import pytest

from tests.support import Project, extension

DATE = {"SOURCE_DATE_EPOCH": 1_700_000_000}
# A name in an unnamed namespace is where compilers put what differs from one run to the next.
PRIVATE = """
    namespace { __global__ void hidden(float* x) { *x = 2; } __device__ int count; }
    void NAME(float* x) { hidden<<<1, 1>>>(x); }
"""


@pytest.fixture
def twice(tmp_path):
    """Makes something of two checkouts, which differ in time and umask, and in place unless told not to."""

    def call(fill, make, *, same_place=False):
        results = []
        for umask in (0o022, 0o077):
            previous = os.umask(umask)
            try:
                project = fill(Project(tmp_path / ("checkout" if same_place else f"checkout{umask}")))
                for path in project.root.rglob("*"):
                    path.chmod((0o777 if path.is_dir() else 0o666) & ~umask)
                    os.utime(path, (10**9 + umask,) * 2)
                results.append(make(project).read_bytes())
            finally:
                os.umask(previous)
            shutil.rmtree(project.root)
        return results

    return call


@pytest.mark.wide("cpu")
def test_a_wheel(twice, backend):
    first, second = twice(lambda project: project.fixture("twins"), lambda project: project.build(**DATE).path)
    assert first == second


@pytest.mark.parametrize("rdc", ["false", "true"])
@pytest.mark.wide("false")
def test_private_kernels(twice, gpu, rdc):
    files = {f"{name}/k.cu": PRIVATE.replace("NAME", name) for name in ("one", "two")}
    first, second = twice(
        lambda project: project.configure(extension(sources=files, more=f"rdc = {rdc}"), files),
        lambda project: project.build(**DATE).path,
        same_place=gpu.name == "cuda",  # nvcc puts a hash of the source's real path into such names.
    )
    assert first == second


def test_an_sdist(twice):
    first, second = twice(
        lambda project: project.fixture("twins"),
        lambda project: project.root / "dist" / project.hook("build_sdist", project.root / "dist", **DATE).value,
    )
    assert first == second


def test_a_date_that_is_no_number(project, cpu):
    assert "must be seconds since 1970" in project.fixture("twins").fail(SOURCE_DATE_EPOCH="2026-01-01")
    assert project.build(SOURCE_DATE_EPOCH="").compiled == {"csrc/answer.cpp"}
