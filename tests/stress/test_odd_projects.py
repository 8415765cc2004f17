"""Names, encodings and sizes that real projects have."""

import ctypes
import os
import tarfile

import pytest

from tests.support import KERNEL, Project, extension

ON_THE_CPU = 'backends = ["cpu"]'


@pytest.mark.wide("rocm")
def test_file_names_stay_text(backend, tmp_path):
    names = ["a#b", "a;touch x", "it's", 'a"b', "größe", "a|b", "a*", "a[1]", "a:b", "$(touch x)", "`touch x`", "$ a"]
    names += ["-o", "@a", "a%b", "a\\b", "a=b", "a&b", os.fsdecode(b"caf\xe9")]
    if backend.name == "cuda":  # nvcc cannot be given these, and they are refused.
        names = [name for name in names if set(name).isdisjoint("$`'\"\\")]
    suffix = "cpp" if backend.name == "cpu" else "cu"
    kinds = {"cpu": "", "cuda": "__global__", "rocm": "__global__"}
    project = Project(tmp_path / "プロジェクト (1) #'&").configure(
        extension(sources=[f"csrc/*.{suffix}"], more=f'backends = ["{backend.name}"]'),
        {f"csrc/{name}.{suffix}": f"{kinds[backend.name]} void odd{index}() {{}}" for index, name in enumerate(names)},
    )
    (scratch := tmp_path / "my temp").mkdir()
    binary = project.build(TMPDIR=scratch).read(".so")
    assert all(b"odd%dv" % index in binary for index in range(len(names)))
    assert not list(tmp_path.rglob("x"))
    missed_by_nvcc = set(scratch.glob("*a[*]*")) if backend.name == "cuda" else set()
    assert set(scratch.iterdir()) == missed_by_nvcc


def test_a_name_that_nvcc_would_run_is_refused(project, cuda):
    project.configure(extension(sources=["*.cu"]), {"`touch x`.cu": KERNEL})
    assert "nvcc cannot read a file named `touch x`.cu" in project.fail()


def test_a_line_break_in_a_name_is_refused(project, cpu):
    project.configure(extension(sources=["*.cpp"], more=ON_THE_CPU), {"a\nbuild x: phony.cpp": ""})
    assert "holds a line break" in project.fail()


@pytest.mark.wide("cuda")
def test_sources_build_the_same_however_they_are_saved(project, gpu):
    texts = {
        "k.cu": f'#include "k.h" // café\n#define TWO \\\n  2\n{KERNEL}',
        "k.h": "#include <cuda_runtime.h> // ©\n",
    }
    texts["k.cu"] += "__global__ void two(cudaError_t* x) { x[TWO] = x[0]; }"
    project.configure(extension())

    def saved_as(encoding, line_end="\n"):
        return project.write({name: text.replace("\n", line_end).encode(encoding) for name, text in texts.items()})

    clean = saved_as("utf-8").build(SOURCE_DATE_EPOCH=0).read(".so")
    for way in [("utf-8-sig", "\r\n"), ("latin-1", "\n")]:
        wheel = saved_as(*way).build(SOURCE_DATE_EPOCH=0)
        assert (wheel.compiled, wheel.read(".so")) == ({"k.cu"}, clean)
    assert "saved as UTF-16" in saved_as("utf-16").fail()


@pytest.mark.wide
def test_two_thousand_sources(project, cpu):
    """Their names together pass the most that a shell takes as one command."""
    name = "a_kernel_instantiated_for_one_head_size_and_data_type_and_mask"
    files = {
        f"csrc/{index // 100}/{name}{index}.c": f"int f{index}(void) {{ return {index}; }}" for index in range(2000)
    }
    wheel = project.configure(extension(sources=["csrc/**/*.c"], more=ON_THE_CPU), files).build()
    [binary] = wheel.unpack().rglob("*.so")
    library = ctypes.CDLL(binary)
    assert [library[f"f{index}"]() for index in range(2000)] == list(range(2000))
    assert project.write({f"csrc/0/{name}0.c": ""}).build().compiled == {f"csrc/0/{name}0.c"}


@pytest.mark.parametrize("link", ["csrc", "csrc/answer.h"])
def test_an_sdist_holds_what_a_link_leads_to(project, tmp_path, link):
    (project.fixture("twins").root / link).rename(tmp_path / "elsewhere")
    (project.root / link).symlink_to(tmp_path / "elsewhere")
    with tarfile.open(tmp_path / project.hook("build_sdist", tmp_path).value) as archive:
        assert all(member.isfile() or member.isdir() for member in archive)
        assert b"kAnswer = 42" in archive.extractfile("twins-1.0/csrc/answer.h").read()
