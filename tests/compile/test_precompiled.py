"""Precompiled headers save time and change nothing else."""

import os
import re
import shutil
import struct
from pathlib import Path

import pytest

from hipext._compile.precompiled.preamble import PreambleReader
from hipext._sources.scanner import Scanner
from hipext._sources.tree import Tree
from tests.rig import debian
from tests.small_torch import ANSWER, HEADER, served, three_files, use_small_torch
from tests.support import Project, extension, keeping_time, lines_run, need, run

KERNELS = """\
#include <torch/extension.h>
namespace { __device__ int counter; template <class F> __global__ void apply(F f, int* x) { *x = f(*x) + counter++; } }
static __global__ void hidden(int* x) { asm("add.s32 %0, %1, 1;" : "=r"(*x) : "r"(side(scaled(*x)) + warpSize)); }
void NAME(int* x) {
  hidden<<<side(0), 1>>>(x);
  apply<<<1, 1>>>([] __device__(int v) { return scaled(v); }, x);
}
extern "C" const char* NAME_file() { return where(); }
"""


def test_no_file_is_answered_with_the_wrong_header(project, cpu, monkeypatch, tmp_path):
    header = use_small_torch(tmp_path, monkeypatch)

    def built(first=ANSWER, more="", *words):
        wheel = three_files(project, first, more).build(*words)
        return wheel.answer, *served(wheel)

    assert built() == (100, 3, 1)
    assert built(more='defines = ["UNRELATED"]') == (100, 3, 0)
    assert built(more='cxx-flags = ["-O1", "-O3"]') == (100, 3, 0)
    assert built(more='defines = ["WIDTH=2"]') == (200, 3, 1)
    assert built(more='defines = ["LEVEL=4", "WIDTH=LEVEL"]') == (400, 3, 1)
    assert built("#define LATER 5\n" + ANSWER, 'defines = ["WIDTH=LATER+0"]\ncxx-flags = ["-DLATER=5"]')[0] == 500
    assert built("#define WIDTH 3\n" + ANSWER) == (300, 2, 0)
    assert built("#ifndef WIDTH\n#define SEVEN 7\n#endif\n" + ANSWER.replace("from_torch()", "SEVEN")) == (7, 0, 0)
    assert built(more='cxx-flags = ["-std=c++2b", "-U__cplusplus", "-D__cplusplus=202302L"]') == (105, 3, 1)
    project.write({"own/torch/extension.h": "inline int from_torch() { return 9; }"})
    assert built(more='include-dirs = ["own"]') == (9, 0, 0)
    assert built(ANSWER, "", "--precompiled-headers", "0") == (100, 0, 0)

    other = three_files(Project(tmp_path / "other"))
    assert served(other.build()) == (3, 0)
    keeping_time(header, HEADER.replace("100", "400"))
    shutil.rmtree(other.root / "build")
    assert ((wheel := other.build()).answer, *served(wheel)) == (400, 3, 1)

    for path in Path(os.environ["XDG_CACHE_HOME"]).glob("hipext/*/*.gch"):
        keeping_time(path, b"damaged")
    shutil.rmtree(other.root / "build")
    assert ((wheel := other.build()).answer, *served(wheel)) == (400, 3, 1)
    assert "no_such_thing" in other.write({"a.cpp": ANSWER + "no_such_thing x;"}).fail()


_NEIGHBOURS = """\
#include "common.h"
#ifdef NEVER
#include <config.h>
#endif
#define BY_MACRO <computed.h>
#include BY_MACRO
#include <searched.h>
#include "quoted.h"
#if __has_include(<optional.h>)
#endif
"""


@pytest.mark.parametrize("backend", ["cpu", "rocm"], indirect=True)
@pytest.mark.wide("rocm")
def test_only_a_header_that_would_hide_one_of_torchs_rules_it_out(project, backend, monkeypatch, tmp_path):
    header = use_small_torch(tmp_path, monkeypatch)
    header.write_text(HEADER + _NEIGHBOURS)
    header.with_name("common.h").touch()
    for name in ("computed.h", "searched.h", "quoted.h"):
        (header.parent.parent / name).touch()
    suffix = "cu" if backend.name == "rocm" else "cpp"
    files = {f"{name}.{suffix}": "#include <torch/extension.h>\n" for name in "abc"}
    table = f'backends = ["{backend.name}"]\ninclude-dirs = ["own"]\nhipify = false'
    project.configure(extension(sources=files, more=table), {**files, "own/common.h": "", "own/config.h": ""})
    assert served(project.build())[0] == 3
    for name in ("computed.h", "searched.h", "quoted.h", "optional.h"):
        shutil.rmtree(project.root / "build")
        assert served(project.write({f"own/{name}": ""}).build())[0] == 0, name
        (project.root / "own" / name).unlink()


def test_a_file_that_is_edited_again_and_again_gets_one(project, cpu, monkeypatch, tmp_path):
    use_small_torch(tmp_path, monkeypatch)
    project.configure(extension(sources=["a.cpp"], more='backends = ["cpu"]\ncxx-flags = ["-fno-ident", "-lm"]'))
    counts = [served(project.write({"a.cpp": ANSWER + "\n" * index}).build()) for index in range(4)]
    assert counts == [(0, 0), (0, 0), (1, 1), (1, 0)]


def test_two_files_are_too_few_for_gcc(project, cpu, monkeypatch, tmp_path):
    use_small_torch(tmp_path, monkeypatch)
    files = {"a.cpp": ANSWER, "b.cpp": "#include <torch/extension.h>\n"}
    project.configure(extension(sources=files, more='backends = ["cpu"]\ncxx-flags = ["-fno-common"]'), files)
    assert served(project.build()) == (0, 0)


def test_a_hit_of_the_compiler_cache_needs_none(project, cpu, monkeypatch, tmp_path):
    use_small_torch(tmp_path, monkeypatch)
    options, cache = ("--launcher", need(debian.ccache)), {"CCACHE_DIR": tmp_path / "ccache"}
    assert served(three_files(project).build(*options, **cache))[0] == 3
    wheel = three_files(Project(tmp_path / "other")).build(*options, **cache)
    assert (wheel.answer, *served(wheel)) == (100, 0, 0)


def code_objects(binary):
    """The AMD ELF files in a binary whose bundles are not compressed."""
    for found in re.finditer(rb"__CLANG_OFFLOAD_BUNDLE__", binary):
        position = found.end() + 8
        for _ in range(struct.unpack_from("<Q", binary, found.end())[0]):
            offset, size, length = struct.unpack_from("<QQQ", binary, position)
            position += 24 + length
            if size:
                yield binary[found.start() + offset :][:size]


def functions_in(code, folder):
    (folder / "code").write_bytes(code)
    listing = run(Path(os.environ["ROCM_HOME"], "llvm/bin/llvm-objdump"), "-d", folder / "code").stdout
    parts = re.split(r"(?m)^[0-9a-f]+ <(.+)>:$", listing)[1:]
    bodies = (re.sub(r"\s*//.*|\s*(s_nop 0|s_code_end|\.\.\.).*", "", body).strip() for body in parts[1::2])
    return dict(zip(parts[::2], bodies, strict=True))


@pytest.mark.parametrize("rdc", ["false", "true"])
@pytest.mark.wide("old_rocm", "true")
def test_the_device_code_is_the_same_and_has_every_kernel_that_the_host_registers(
    project, each_rocm, monkeypatch, tmp_path, rdc
):
    use_small_torch(tmp_path, monkeypatch)
    files = {f"{name}.cu": KERNELS.replace("NAME", name) for name in ("one", "two")}
    plain_bundles = '["--no-offload-compress"]'
    table = f"rdc = {rdc}\nrocm.flags = {plain_bundles}\nlink-flags = {plain_bundles if rdc == 'true' else []}"
    project.configure(extension(sources=list(files), more=table), files)
    results = []
    for setting in ("1", "0"):
        shutil.rmtree(project.root / "build", ignore_errors=True)
        wheel = project.build("--archs", "gfx942 gfx1100", "--precompiled-headers", setting)
        assert served(wheel) == ((2, 3) if setting == "1" else (0, 0))
        codes = list(code_objects(binary := wheel.read(".so")))
        results.append([functions_in(code, tmp_path) for code in codes])
        for code in codes:
            binary = binary.replace(code, b"")
        (tmp_path / "host.so").write_bytes(wheel.read(".so"))
        run("objcopy", "-O", "binary", "--only-section=.rodata", tmp_path / "host.so", tmp_path / "strings")
        registered = set(re.findall(r"_Z[\w.]+", (tmp_path / "strings").read_text("latin-1")))
        kernels = {name for name in registered if "counter" not in name}
        assert len(kernels) >= 3 and kernels <= {name for functions in results[-1] for name in functions}
        assert b".torch/include/torch/extension.h" in binary and b"precompiled/" not in binary
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("text", "headers"),
    [
        ("//\n/*\n*/ #include <vector>\n#include <ATen/ATen.h>\n#include <torch/extension.h>", ["torch/extension.h"]),
        ('\ufeff#include "guarded.h"\r\nint x;', ["cuda_fp16.h", "torch/types.h"]),
        ("#include <ATen/Tensor.h>\n#include <c10/cuda/CUDAGuard.h>\n#include <ATen/Functions.h>\n#include <z.h>",
         ["ATen/Tensor.h", "c10/cuda/CUDAGuard.h", "ATen/Functions.h"]),
        ("int x;\n#include <torch/extension.h>", None),
        ('#include "code.h"\n#include <torch/extension.h>', None),
        ("#if 0\n#include <torch/extension.h>\n#endif", None),
        ("#ifdef A\n#include <cuda.h>\n#endif\n#include <torch/extension.h>", None),
        ("#pragma pack(1)\n#include <torch/extension.h>", None),
        ("#include NAME\n#include <torch/extension.h>", None),
        ("// \\\n#include <torch/extension.h>", None),
        ("/*\n#include <torch/extension.h>\n*/", None),
        ('#define GUARD\n#include "guarded.h"', None),
        ("#ifndef A\n#define A\n#else\n#include <torch/extension.h>\n#endif", None),
        ("#ifndef A\n#define A\n#if B\n#include <torch/extension.h>\n#endif\n#endif", None),
    ],
)  # fmt: skip
def test_what_a_preamble_allows(project, text, headers):
    guarded = "#ifndef GUARD\n#define GUARD\n#include <cuda_fp16.h>\n#include <torch/types.h>\n#endif\n"
    project.write({"a.cpp": text.encode(), "guarded.h": guarded, "code.h": "int y;"})
    reader = PreambleReader(Scanner(Tree(project.root, project.root / "build")).resolve)
    preamble = reader.read([str(project.root / "a.cpp")], [], [])
    assert (preamble and list(preamble.headers)) == headers


def test_a_macro_that_is_tested_through_others(project):
    project.write({"a.cpp": "#define A B\n#if A\n#endif\n#include <torch/extension.h>"})
    reader = PreambleReader(Scanner(Tree(project.root, project.root / "build")).resolve)
    assert reader.read([str(project.root / "a.cpp")], [], ["B=WIDTH", "C=OTHER"]).tested == ("A", "B", "WIDTH")


def test_reading_preambles_grows_with_the_project_and_no_faster(tmp_path):
    def work(size):
        (root := tmp_path / str(size)).mkdir()
        Project(root).write(
            {f"h{n}.h": "#pragma once\n" for n in range(25 * size)}
            | {"all.h": "".join(f'#include "h{n}.h"\n' for n in range(25 * size))}
            | {f"{n}.cpp": '#include "all.h"\n#include <torch/extension.h>\n' for n in range(size)}
        )
        reader = PreambleReader(Scanner(Tree(root, root / "build")).resolve)
        return lines_run(lambda: [reader.read([str(source)], [], []) for source in root.glob("*.cpp")])

    assert work(40) < 5 * work(10)
