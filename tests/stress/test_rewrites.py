"""Seeded properties of the code that reads or rewrites other people's text."""

import ast
import random
import subprocess
import sys

import pytest

from hipext._binary.mangling import qualified_name
from hipext._compile.hipify import hipify
from hipext._compile.precompiled.preamble import PreambleReader
from hipext._compile.reports import compiler_report, write_compiler_report
from hipext._machine.torch_install import read_torch
from hipext._owner.installer.arguments import options_in_help, read_arguments
from hipext._sources.scanner import Scanner
from hipext._sources.tree import Tree
from hipext._translate.edits import Context
from hipext._translate.rewrite import rewrite
from hipext._wheels.merge.first_import import with_guard_first
from tests.fuzz import SEED, both_outcomes, texts
from tests.rig.rocm_torch import TORCH
from tests.support import run

CUDA_CODE = [
    *("k << <1, 2 >> > (x);", "k<<\n<1, 2>>\n>(x);", "cudaFree(p);", "std::min(a,\nb)", "warpSize", "__shfl_sync("),
    *("cub::WarpReduce<\nT>", "cub::BlockScan<T, 32", "AT_DISPATCH_ALL_TYPES(x\n.type(),", "CUDA_VERSION", "AT_CHECK("),
    *("float2 operator*(float2 a,\nfloat2 b)", "template <class T> static void f(", "__half2int_rn(", "rsqrt("),
    *("\n#include <cub/cub.cuh>\n", '\n#  include \\\n"cuda_fp16.h"\n', "\n#include <cooperative_groups/reduce.h>\n"),
    *("\n#if __CUDACC__\n", "\n#elif defined(__HIP__)\n", "\n#endif\n", "(", ")", "<", ">", "{", "}", ",", ";", "\n"),
]
CONTEXT = Context(".cu", declared_templates=("f",))


def translated(sources):
    rewritten = [rewrite(source, CONTEXT) for source in sources]
    hipified = hipify([(".cu", one.for_hipify) for one in rewritten], read_torch(TORCH))
    return [one.completed(text) for one, text in zip(rewritten, hipified, strict=True)]


def programs(pieces, count, separator=" "):
    generator = random.Random(SEED)
    return [separator.join(generator.choices(pieces, k=generator.randint(1, 10))) + "\n" for _ in range(count)]


def test_a_translation_keeps_every_lines_number():
    sources = programs([*CUDA_CODE, "/*", "*/", "//", '"', "'", 'R"x(', ')x"', "\\\n", "\xe9", "\x0c", "\x85"], 1000)
    results = translated(sources)
    assert results != sources
    for source, result in zip(sources, results, strict=True):
        assert result.count("\n") == source.count("\n"), source


def test_a_translation_leaves_comments_and_strings_alone():
    quoted = [" ".join(piece.split()).replace('"', "").replace("\\", "") for piece in CUDA_CODE]
    kept = [form % f"@{text}@" for text in quoted for form in ("/* %s */", "// %s\n", '"%s"', 'R"x(%s)x"')]
    sources = programs([*CUDA_CODE, *CUDA_CODE, *CUDA_CODE, *kept], 1000)
    for source, result in zip(sources, translated(sources), strict=True):
        assert result.split("@")[1::2] == source.split("@")[1::2], source


def test_a_header_is_precompiled_only_where_the_preprocessor_reads_it_first(project):
    include = "#include <torch/extension.h>"
    lines = [include, include, include, "int code;", "#if 0", "#ifdef A", "#ifndef A", "#define A", "#else", "#endif"]
    lines += ["/*", "*/", "// note", "// \\", '#include "own.h"', '#include "code.h"', "#pragma once"]
    files = {"own.h": "#ifndef A\n#define A\n#endif\n", "code.h": "int more;\n", "site/torch/extension.h": "TORCH\n"}
    path = project.write(files).root / "a.cpp"
    chosen = 0
    for source in programs(lines, 400, separator="\n"):
        path.write_text(source)
        if PreambleReader(Scanner(Tree(project.root, project.root / "build")).resolve).read([str(path)], [], []):
            chosen += 1
            command = ["c++", "-E", "-P", "-Isite", "a.cpp"]
            assert subprocess.run(command, cwd=project.root, capture_output=True).stdout.split()[0] == b"TORCH", source
    assert 0 < chosen < 400


def test_a_compilers_report_is_read_back_as_it_was_written(tmp_path):
    for name in programs(["a", "b.h", "/", " ", "#", "$", ":", "é", "'", "%"], 500, separator=""):
        names = ["first.h", name.strip("\n") + "h", "last.h"]
        write_compiler_report(tmp_path / "a.d", "a.o", names)
        assert compiler_report(tmp_path / "a.d") == names


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("latin-1", "\n")])
def test_a_merged_package_gains_one_import_and_nothing_else(encoding, line_end):
    generator = random.Random(SEED)
    head = [
        ["# A comment, é", ""],
        ['"""é"""', '"""é\nmore"""  # why', '("a"\n"b")'],
        ["from __future__ import annotations"],
    ]
    body = [
        "import os",
        "from . import _C",
        "import ops._C",
        "x = 'é'",
        "if x:\n    pass",
        "@x\nclass A: ...",
        "'text'",
    ]
    for _ in range(300):
        lines = [generator.choice(choices) for choices in head if generator.random() < 0.5]
        lines += generator.choices(body, k=generator.randint(0, 3))
        if encoding == "latin-1":
            lines.insert(0, "# coding: latin-1")
        source = "\n".join(lines).replace("\n", line_end).encode(encoding)
        result = with_guard_first(source, {"ops"})
        compile(result, "__init__.py", "exec")
        before, after = (list(map(ast.unparse, ast.parse(one).body)) for one in (source, result))
        after.pop(position := after.index("from . import _hipext"))
        assert after == before and not any("_C" in statement for statement in after[:position])
        assert ast.get_docstring(ast.parse(result)) == ast.get_docstring(ast.parse(source))
        assert with_guard_first(result, {"ops"}) == result


def test_any_arguments_of_install():
    table = options_in_help(run(sys.executable, "-m", "pip", "install", "--help").stdout)

    def read(text):
        arguments = read_arguments(text.replace("\0", "").split("\t"), table, abbreviates=True)
        return [(line.name, line.is_wheel) for line in arguments.lines if line.applies]

    words = ["torchsort", "a>=1", "a[b]", "; python_version", "git+https://h/a@v1", "--no-deps", "--target", "-U", "."]
    words += ["-rabsent.txt", "--index-url=x", "@", "==", "; extra ~= 'x'", "; os_name < '1'", *"\t\t\t"]
    assert both_outcomes(read, texts(words, 1000))


def test_any_symbol_has_a_name():
    words = ["_Z", "N", "K", "3c10", "9", "99999", "St", "I", "E", "L", "B5cxx11", "1f", "v"]
    assert qualified_name("_ZN3c101fEv") == "c10::f"
    assert all(isinstance(qualified_name("_Z" + text), str) for text in texts(words))
