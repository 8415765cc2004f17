"""What is not translated is an error at its own line, with its name, and only if a kernel reaches it."""

import re

import pytest

from hipext._conformance import suite
from tests.support import extension

FOUR, TWO = "{%0, %0, %0, %0}", "{%0, %0}"
# `hipext check` knows these too.
KNOWN = [
    "wgmma.fence.sync.aligned;",
    "mbarrier.init.shared.b64 [%0], 1;",
    "stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%0};",
    "cp.async.bulk.commit_group;",
    "prefetch.tensormap [%1];",
    "red.global.add.noftz.bf16x2 [%1], %0;",
    f"red.global.add.v2.f32 [%1], {TWO};",
    "mul.rn.bf16x2 %0, %0, %0;",
    "set.eq.u32.f16x2 %0, %0, %0;",
    "min.xorsign.abs.f32 %0, %0, %0;",
    "max.s16x2 %0, %0, %0;",
    "redux.sync.max.f32 %0, %0, -1;",
    "shfl.up.b32 %0, %0, 1, 0;",
    "fence.release.sys;",
    f"mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {FOUR}, {TWO}, {TWO}, {FOUR}, %0, 0;",
    f"mma.sync.aligned.m16n8k64.row.col.s32.s4.s4.s32 {FOUR}, {FOUR}, {TWO}, {FOUR};",
    f"mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {FOUR}, {FOUR}, {TWO}, {FOUR};",
    "bar.sync 1;",
    "bar.sync 0, 64;",
    "bar.arrive 0, 64;",
    "bra DONE;",
    "exit;",
    "fence.acq_rel.cluster;",
    "add.rz.f64 %1, %1, %1;",
    "mov.u32 %0, %%smid;",
]
# Each is near to a form that is translated, and would be silently wrong if it were taken for that.
NEAR = [
    "addc.u32 %0, %0, 1;",
    "max.f32 %0, %0, %0, %0;",
    "min.relu.s32 %0, %0, %0;",
    "add.f32 %0, %0, 1;",
    "add.f64 %1, %1, 0f3F800000;",
    "add.u32 %0, %0, 1+2;",
    "add.u32 %0, %0, undeclared;",
    "add.u32 %0, %0.b0, 1;",
    "ld.local.u32 %0, [%0];",
    "vmad.s32.s32.s32 %0, -%0, %0, %0;",
    "vadd.u32.u32.u32 %0.h1, %0, %0, %0;",
    "vadd4.u32.u32.u32 %0.b0, %0, %0, %0;",
]
SHUFFLE = "shfl.sync.idx.b32 %0, %0, 0, 31, -1;"


def functions(statements, kind="__global__"):
    """One to a line."""
    return "".join(
        f'{kind} void f{line}(int* x, long y) {{ asm volatile("{text}" : "+r"(*x), "+l"(y)); }}\n'
        for line, text in enumerate(statements, 1)
    )


def refused_by_the_compiler(project):
    [log] = project.root.glob("build/hipext/*/build.log")
    errors = re.findall(r"k\.\w+:(\d+):\d+: error: call to '[^']*ptx::require<([^>]*)>", log.read_text())
    return {int(line): bytes(map(int, re.findall(r"\d+", letters))).decode() for line, letters in errors}


def opcodes(statements):
    return {line: re.match(r"[\w.:]+", text)[0] for line, text in enumerate(statements, 1)}


@pytest.mark.wide("old_rocm")
def test_the_compiler_names_each_instruction_at_its_line(each_rocm, project):
    project.configure(extension(more='rocm.flags = ["-ferror-limit=0"]'), {"k.cu": functions(NEAR + KNOWN)})
    message = project.fail(HIPEXT_ALLOW_UNPORTABLE=1)
    assert refused_by_the_compiler(project) == opcodes(NEAR + KNOWN)
    assert re.search(r"k\.cu:1:\d+: error: hipext cannot translate the PTX instruction `addc.u32`", message)


def test_check_finds_what_stays_refused_and_nothing_else(project, cli):
    programs = {path.name: path.read_text() for path in suite.PROGRAMS.glob("p[tr]*")}
    sources = ["k.cu", *(name for name in programs if name.startswith("ptx_") and name.endswith(".cu"))]
    project.configure(extension(sources=sources), {"k.cu": functions(KNOWN), **programs})
    found = {(one["file"], one["line"]): one["reason"] for one in cli("check", project.root)["findings"]}
    [unreached] = [place for place in found if not place[0].endswith("k.cu")]
    assert "`bar.sync`" in found.pop(unreached)
    assert {line: re.search("`([^ `]*)", reason)[1] for (_, line), reason in found.items()} == opcodes(KNOWN)


@pytest.mark.any_rocm
def test_a_kernel_that_is_sure_to_fail_is_refused_before_any_compile(rocm, project):
    project.configure(extension(), {"k.cu": functions(KNOWN[:1])})
    message = project.fail()
    assert "k.cu:1: hipext cannot translate the PTX instruction `wgmma.fence.sync.aligned`" in message
    assert not list(project.root.glob("build/**/*.o"))


@pytest.mark.any_rocm
@pytest.mark.parametrize(("refused", "in_a_longer_file"), [(NEAR[0], []), (KNOWN[0], [SHUFFLE])])
def test_the_file_that_may_be_refused_is_compiled_first(rocm, project, refused, in_a_longer_file):
    source = functions([refused], "__device__") + "__global__ void kernel(int* x) { f1(x, 0); }"
    files = {"k.cu": source, "long.cu": functions(in_a_longer_file) + 9999 * "/"}
    message = project.configure(extension(sources=["*.cu"]), files).fail("--jobs", "1")
    assert "k.cu:1:" in message and f"`{opcodes([refused])[1]}`" in message
    assert not list(project.root.glob("build/**/long*.o"))


@pytest.mark.any_rocm
@pytest.mark.parametrize(
    "literal",
    [
        'R"(__global__ void k(int* x) {\n asm("add.s32 %0, %0, 1;" : "+r"(*x)); })"',
        '"__global__ void k(int* x) {"\n"asm volatile(\\"{ .reg .b32 t; add.s32 t, 1, 1; }\\"); }"',
    ],
)
def test_ptx_for_nvrtc_is_refused_before_any_compile(rocm, project, cli, literal):
    source = f"const char* code = {literal};\n"
    project.configure(extension(), {"k.cu": source})
    assert cli("check", project.root)["findings"] == []
    message = project.write({"k.cu": f"{source}auto compile = nvrtcCompileProgram;\n"}).fail()
    assert "k.cu:2: hipext cannot translate the PTX instruction `add.s32` in source code for NVRTC" in message
    assert not list(project.root.glob("build/**/*.o"))


@pytest.mark.any_rocm
def test_what_no_kernel_reaches_is_no_error(rocm, project):
    source = functions(NEAR + KNOWN, "__device__") + "__global__ void kernel(int* x) { *x = 1; }"
    assert project.configure(extension(), {"k.cu": source}).build().manifest["extensions"][0]["warps"] == "cuda"


@pytest.mark.wide
@pytest.mark.any_rocm
def test_with_warps_of_64_lanes_only_what_depends_on_their_size_is_refused(rocm, project):
    statements = [SHUFFLE, "mov.u32 %0, %%laneid;", "add.u32 %0, %0, WARP_SZ;", "bfe.u32 %0, %0, 3, 4;"]
    project.configure(extension(more='rocm.warps = "native"'), {"k.cu": functions(statements)})
    project.fail("--archs", "gfx942", HIPEXT_ALLOW_UNPORTABLE=1)
    assert refused_by_the_compiler(project) == opcodes(statements[:3])
    assert project.build("--archs", "gfx1100").manifest["extensions"][0]["warps"] == "native"
