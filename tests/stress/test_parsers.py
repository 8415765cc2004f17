"""Whatever is typed, a parser gives a result or a `HipextError`. Binary formats are in `tests/wheels`."""

import re

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hipext import HipextError
from hipext._archs.parse import VENDORS, parse_request
from hipext._archs.target import join
from hipext._config.kinds import keys_of, read_table
from hipext._config.model import Project
from hipext._config.pyproject import read_pyproject, tomllib
from hipext._config.settings import Settings, read_settings
from hipext._machine.facts import Host
from hipext._machine.torch_search import find_torch
from hipext._plan.facts import resolve_facts
from hipext._plan.options import read_options
from hipext._plan.planner import make_plan
from hipext._plan.translate import for_clang
from hipext._portability.check import check_files
from hipext._sources.includes import IncludeGraph, SearchPath
from hipext._sources.scanner import Scanner
from hipext._sources.tree import Tree
from hipext._wheels.labels import label_in, make_label, with_label
from tests.conftest import TORCHES
from tests.fuzz import both_outcomes, mutations, survives_damage, texts
from tests.support import REPOSITORY, extension, stub_torch

FLAGS = [
    *("-gencode", "arch=compute_80,code=sm_80", "-arch=", "--offload-arch=", "gfx942", "sm_90a", "-Xcompiler", "-O3"),
    *("-std=c++", "17", "--threads", "-t", "-D", "-I", "-include", "-rdc=true", "-Werror", "--ftz=true", "-mllvm"),
]


@pytest.fixture
def planned(project, tmp_path):
    """Plans a `[tool.hipext]` table for every backend."""
    torches = [find_torch(str(stub_torch(tmp_path / key, **TORCHES[key])), {}, "", SpecifierSet()) for key in TORCHES]
    environ = {"CUDA_HOME": "/absent", "ROCM_HOME": "/absent"}
    hosts = [Host(torch, torch.backend, environ, Tree(project.root, project.root / "build")) for torch in torches]
    machines = [resolve_facts(host, Settings()) for host in hosts]
    return lambda table: [make_plan(read_table(Project, table, "tool.hipext"), Settings(), one) for one in machines]


@pytest.mark.parametrize("vendor", VENDORS.values(), ids=VENDORS)
def test_targets_are_read_back_as_they_are_printed(vendor):
    def parse(text):
        targets = parse_request(vendor, text)
        assert parse_request(vendor, join(targets)) == targets

    words = [*map(str, vendor.usual), *vendor.families, "sm_", "gfx", "9", "0", "a", "f", "+PTX", ">=", ":xnack+"]
    assert both_outcomes(parse, texts(words, longest=3))


@pytest.mark.parametrize("field", ["version", "cuda", "hip"])
def test_any_torch_version_gives_a_valid_label(tmp_path, field):
    def parse(text):
        folder = stub_torch(tmp_path, **{field: text})
        torch = find_torch(str(folder), {}, "demo", SpecifierSet(">=2"))
        label = make_label(Project(), torch, torch.backend)
        assert label_in(str(Version(with_label("1.0+mine", label)))) == label

    assert both_outcomes(parse, texts(["2.14", "13.0", ".1", "a0", ".dev2026", "+cu130", "+rocm7.2", "+git1f"], 500))


def test_flags_are_cut_and_translated_without_loss():
    def parse(text):
        options = read_options(flags := text.split("\t"))
        assert all(for_clang(option) != ((), ()) or option.name == "compiler-options" for option in options)
        if not re.search(r"[^\S\t]", text):
            assert [token for option in options for token in option.tokens] == flags

    assert both_outcomes(parse, texts([*FLAGS, *"\t" * 9], longest=8))


def test_any_flags_can_be_planned(planned, project):
    project.configure("", {"a.cpp": ""})
    one = {"name": "a", "backends": ["cuda", "rocm", "cpu"], "sources": ["k.cu", "a.cpp"]}
    tables = ({"extensions": [{**one, "flags": [text], "cxx-flags": [text]}]} for text in texts(FLAGS, 400, 3))
    assert both_outcomes(planned, tables)


def test_any_value_of_any_key_can_be_planned(planned, project):
    project.copy_of(REPOSITORY / "example_pkg")
    table = tomllib.loads((project.root / "pyproject.toml").read_text())["tool"]["hipext"]
    table |= {"torch": ">=2.6", "memory-per-job": "2GB", "prebuilt": {"urls": ["wheels"]}, "exclude": []}
    table["overrides"] = [{"if": {"arch": "9.0", "env": {"X": True}}, "files": ["csrc/*.cu"], "defines": ["A=1"]}]
    assert both_outcomes(planned, mutations(table))


@pytest.mark.parametrize("name", ["backend", "jobs", "debug", "label-style"])
def test_settings(name):
    assert name in keys_of(Settings)
    assert both_outcomes(lambda text: read_settings({name: text}, {}), texts(["1", "cpu", "on", "auto"], 300, 2))


def test_a_damaged_pyproject(project):
    def parse(data):
        read_pyproject(project.write({"pyproject.toml": data}).root)

    assert survives_damage(parse, (REPOSITORY / "example_pkg/pyproject.toml").read_bytes(), reach=1000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 2**20, "larger than the limit of 1 MB"),
        ("x = " + "[" * 100_000, "too deeply"),
        ("a." * 100_000 + "a = 1", "more than 100 parts"),
        ("rdc = 0x" + "f" * 100_000, "more than 1000 digits"),
        ("rdc = " + "9" * 100_000, "not valid TOML"),
    ],
    ids=lambda value: value[:24],
)
def test_the_limits_of_a_pyproject(project, text, message):
    with pytest.raises(HipextError, match=message):
        read_pyproject(project.configure(text).root)


def read_as_source(path, text):
    path.write_bytes(text.encode(errors="surrogateescape"))
    IncludeGraph(Scanner(Tree(path.parent, path.parent / "build")), SearchPath(())).closure([str(path)])
    return check_files([path], path.parent)


def test_any_source(tmp_path):
    words = ["\n#if ", "\n#elif ", "\n#else", "\n#endif", "\n#include ", "USE_ROCM", "!", "&&", "1", "/*", "*/", "//"]
    words += ['R"x(', "asm(", "warpSize", "0xffffffff", "__shfl_sync(", "\\\n", "hipext: ignore[", "is 1", "1if"]
    end = "\n#include <cuda/barrier>"
    found = [(text, one) for text in texts(words, 1000, 12) for one in read_as_source(tmp_path / "a.cu", text + end)]
    assert found and all(0 < one.line <= len((text + end).splitlines()) for text, one in found)


@pytest.mark.parametrize("piece", [" ", "a", '"\\', "'\\", "/*", "*/", "\n#if X", "asm(", "/**/", "warp_size", "\\\n"])
@pytest.mark.slow
def test_a_long_generated_source(tmp_path, piece):
    """A search that is quadratic in any of these would run for hours."""
    findings = read_as_source(tmp_path / "a.cu", f"#include <cuda/barrier>\nint warp_size{piece * 100_000};\n")
    assert [finding.line for finding in findings] == [1]


def test_a_source_saved_as_utf_16_is_not_called_clean(project, cli):
    project.configure(extension(), {"k.cu": "#include <cuda/barrier>\n".encode("utf-16")})
    assert "k.cu is saved as UTF-16" in cli("check", project.root)["error"]
