"""The lexer finds the comments, literals and directives that clang finds."""

import os
import random
import re
import tracemalloc

import pytest

from hipext._sources.text import Text
from tests.fuzz import SEED
from tests.support import run

PIECES = [
    *("//", "/*", "*/", "/", "*", '"', "'", "\\", "\\\n", "\\\\", "\n", "\n", " ", "#", "\n#define A ", ";", "é"),
    *('R"(', 'u8R"x(', 'AR"(', 'R\\\n"(', ')"', ')x"', ')\\\n"', "1'000", "0x1'f", "1.5'0", "u8'a'", "x1'b'", "L"),
]
_TOKEN = re.compile(rb"(?ms)^(\w+) '(.*?)'\t([^\n]*?(?:\[UnClean='(.*?)'\])?)\tLoc=<[^\n]*:(\d+):(\d+)>$")


def tokens_of_clang(path):
    """Each one's kind and offset."""
    clang = [f"{os.environ['ROCM_HOME']}/llvm/bin/clang++", "-std=c++20", "-fsyntax-only", "-w"]
    said = run(*clang, "-Xclang", "-dump-raw-tokens", path).stderr.encode()
    data = path.read_bytes()
    starts = [0, *(found.end() for found in re.finditer(b"\n", data))]
    for kind, _, _, _, line, column in _TOKEN.findall(said):
        yield kind.decode(), len(data[: starts[int(line) - 1] + int(column) - 1].decode())


@pytest.mark.any_rocm
def test_against_clangs_own_tokens(rocm, tmp_path):
    generator, seen = random.Random(SEED), set()
    for _ in range(60):
        # The end closes whatever is open, so that clang reports nothing as unknown for that.
        source = "".join(generator.choices(PIECES, k=60)) + ' \n)x"\n)"\n/**/\n'
        (path := tmp_path / "a.cpp").write_text(source)
        text, tokens = Text(source), list(tokens_of_clang(path))
        ends = [*(start for _, start in tokens[1:]), len(source)]
        for (kind, start), end in zip(tokens, ends, strict=True):
            piece = source[start:end]
            within = [span for span in text.comments if span[0] < end and start < span[1]]
            assert bool(within) == (kind == "comment"), (source, kind, piece)
            if "literal" in kind or kind.endswith("char_constant"):
                contents = piece[re.search("[\"']", piece).end() :]
                assert text.code[end - len(contents) : end].strip()[:1] in "\"'", (source, piece)
            elif kind not in ("comment", "unknown"):
                assert text.code[start:end] == piece, (source, kind, piece)
            seen.add(kind)
    assert seen >= {"comment", "string_literal", "char_constant", "numeric_constant", "hash", "raw_identifier"}


@pytest.mark.parametrize(
    ("source", "kinds"),
    [
        ("/* a\n */ # if A /* b\n */ + 1\n#endif", ["if", "endif"]),
        ("x /* a\n */ # if A", []),
        ('R"(\n#if A\n)"\n#de\\\nfine B "\\\n#if"', ["define"]),
        ("#include <a//b.h> /*\n#if A */\n#error can't\n#pragma once", ["include", "error", "pragma"]),
        ('PRIxPTR"(" \n#undef A', ["undef"]),
    ],
)
def test_directives(source, kinds):
    assert [directive.kind for directive in Text(source).directives] == kinds


@pytest.mark.parametrize("piece", ["abc", "\\x01"])
def test_a_long_string_takes_a_few_times_its_size(piece):
    source = f'const char* data = "{piece * 1_000_000}";\n#pragma once\n'
    tracemalloc.start()
    try:
        assert [directive.kind for directive in Text(source).directives] == ["pragma"]
        assert tracemalloc.get_traced_memory()[1] < 10 * len(source)
    finally:
        tracemalloc.stop()
