"""However a device file of the `cuda` dialect is compiled, its IR is edited."""

import io
import shutil
import struct

import pytest
from elftools.elf.elffile import ELFFile

from hipext._binary.device_code import code_objects
from hipext._translate.instructions import with_nvidias_results
from tests.compile.test_lean import lean_files
from tests.rig import debian
from tests.small_torch import served, use_small_torch
from tests.support import extension, need

# LLVM sees the count. Without the clamp, it takes the value for undefined and leaves the store out.
SOURCE = """\
#include <torch/extension.h>
__global__ void NAME(unsigned* x) {
  int count = 32;
  *x = (1u << count) + 0x12345678;
}
"""


def build(project, *options, more="", **variables):
    files = {f"{name}.cu": SOURCE.replace("NAME", name) for name in ("one", "two")}
    return project.configure(extension(sources=list(files), more=more), files).build(*options, **variables)


def clamped_kernels(wheel):
    bundles = ELFFile(io.BytesIO(wheel.read(".so"))).get_section_by_name(".hip_fatbin").data()
    texts = (ELFFile(io.BytesIO(code)).get_section_by_name(".text").data() for _, code in code_objects(bundles))
    return sum(text.count(struct.pack("<I", 0x12345678)) for text in texts)


@pytest.mark.wide("old_rocm")
def test_with_lean_and_precompiled_headers(each_rocm, project, monkeypatch, tmp_path):
    use_small_torch(tmp_path, monkeypatch, lean=True)
    lean = build(project, more='flags = ["-w"]')
    assert (clamped_kernels(lean), lean_files(lean)) == (2, 2)
    precompiled = build(project, "--lean-headers", "0", more="rdc = true")
    assert (clamped_kernels(precompiled), served(precompiled)[0]) == (2, 2)
    assert clamped_kernels(build(project, more='rocm.dialect = "hip"')) == 0


@pytest.mark.any_rocm
@pytest.mark.parametrize("cache", ["ccache", "sccache"])
def test_under_a_compiler_cache_and_for_a_debugger(rocm, project, monkeypatch, tmp_path, cache):
    use_small_torch(tmp_path, monkeypatch)
    launcher = need(debian.ccache) if cache == "ccache" else shutil.which(cache) or pytest.skip("no sccache")
    folders = {"CCACHE_DIR": tmp_path / "cache", "SCCACHE_DIR": tmp_path / "cache"}
    folders |= {"SCCACHE_SERVER_UDS": tmp_path / "s", "SCCACHE_IDLE_TIMEOUT": 30}
    assert clamped_kernels(build(project, "--launcher", launcher, "--debug", "--precompiled-headers=0", **folders)) == 2


def test_only_the_projects_own_instructions_are_edited():
    shift = b"  %3 = shl i32 %0, %1\n"
    function = b"\ndefine internal i32 @%s(i32 %%0, i32 %%1) {\n%s  ret i32 %%3\n}\n"
    kept = function % (b"__ocml_sin_f32", shift) + function % (b"constant", shift.replace(b"%1", b"31"))
    kept += b'!1 = !{!"x = shl i32 a, b"}\n'
    assert with_nvidias_results(kept) == kept
    assert b"%3 = call i32 @hipext.shl.i32(i32 %0, i32 %1)" in with_nvidias_results(function % (b"own", shift))
