"""A build that succeeds has the present sources in it."""

import os
import sys
import tarfile
from pathlib import Path

import pytest

from tests import small_torch
from tests.rig import debian
from tests.small_torch import use_small_torch
from tests.support import KERNEL, Project, executable, extension, keeping_time, need, run, static_library

ANSWER = 'extern "C" int answer() {{ return {}; }}\n'
FROM_LIBRARY = 'extern "C" int foo();\n' + ANSWER.format("foo()")


def on_the_host(project, files, more="", sources=("a.cpp",)):
    return project.configure(extension(sources=sources, more=f'backends = ["cpu"]\n{more}'), files)


@pytest.mark.parametrize("route", ["link-flags", "LDFLAGS", "LIBRARY_PATH"])
def test_a_static_library_is_replaced_by_an_older_file(project, cpu, route):
    flags = {"link-flags": '["-Lthird", "-lfoo"]', "LDFLAGS": "[]", "LIBRARY_PATH": '["-lfoo"]'}[route]
    variables = {"link-flags": {}, "LDFLAGS": {"LDFLAGS": "-Lthird -lfoo"}, "LIBRARY_PATH": {"LIBRARY_PATH": "third"}}
    on_the_host(project, {"a.cpp": FROM_LIBRARY}, f"link-flags = {flags}")
    for value in (1, 2):
        os.utime(static_library(project.root / "third/libfoo.a", f"int foo(void) {{ return {value}; }}"), (9, 9))
        wheel = project.build(**variables[route])
        assert wheel.answer == value
    assert not wheel.compiled


@pytest.mark.parametrize("nvcc", ["of the wheels", "of the system"])
def test_a_device_library_under_rdc(project, cuda, nvcc, monkeypatch):
    if nvcc == "of the system":
        if not Path("/usr/local/cuda-13.0/bin/nvcc").exists():
            pytest.skip("this machine has no CUDA 13.0 of its own")
        monkeypatch.setenv("CUDA_HOME", "/usr/local/cuda-13.0")
    more = 'rdc = true\nlink-flags = ["-Lthird", "-lfoo"]'
    project.configure(
        extension(more=more), {"k.cu": "__device__ int foo();\n__global__ void k(int* x) { *x = foo(); }"}
    )
    binaries = []
    for value in (1, 2):
        project.write({"third/foo.cu": f"__device__ int foo() {{ return {value}; }}"})
        nvcc = [f"{os.environ['CUDA_HOME']}/bin/nvcc", "-arch=sm_80", "-rdc=true", "-Xcompiler=-fPIC"]
        run(*nvcc, "-lib", "foo.cu", "-o", "libfoo.a", cwd=project.root / "third")
        os.utime(project.root / "third/libfoo.a", (9, 9))
        binaries.append((wheel := project.build()).read(".so"))
    assert binaries[0] != binaries[1]
    assert "device link of demo._C" in wheel.log and not wheel.compiled


@pytest.mark.parametrize(
    ("variable", "form"), [("CXXFLAGS", "-isystem {}"), ("CPPFLAGS", "-I{}"), ("CPATH", "{}"), ("CXX", "wrapper")]
)
def test_a_header_outside_the_project_keeps_its_size_and_time(project, cpu, tmp_path, variable, form):
    (outside := tmp_path / "outside").mkdir()
    (outside / "value.h").write_text("#define VALUE 1\n")
    # Nothing but the compiler's own report can tell of the folder that a wrapper adds.
    wrapper = executable(tmp_path / "wrapper", f'exec c++ -isystem {outside} "$@"')
    variables = {variable: wrapper if variable == "CXX" else form.format(outside), "CCACHE_DIR": tmp_path / "ccache"}
    on_the_host(project, {"a.cpp": "#include <value.h>\n" + ANSWER.format("VALUE")})
    options = ("--launcher", need(debian.ccache))
    assert project.build(*options, **variables).answer == 1
    keeping_time(outside / "value.h", "#define VALUE 2\n")
    assert project.build(*options, **variables).answer == 2


def test_a_header_of_torchs_is_patched(project, cpu, tmp_path, monkeypatch):
    header = use_small_torch(tmp_path, monkeypatch)
    on_the_host(project, {"a.cpp": small_torch.ANSWER})
    assert project.build().answer == 100
    keeping_time(header, small_torch.HEADER.replace("100", "400"))
    assert project.build().answer == 400


def test_a_header_appears_in_a_folder_of_the_systems(project, cpu, tmp_path):
    system = Project(tmp_path).write({"first/other.h": "", "second/value.h": "#define VALUE 1\n"})
    compiler = executable(tmp_path / "c++", f'exec c++ -isystem {tmp_path}/first -isystem {tmp_path}/second "$@"')
    source = "#include <value.h>\n#if __has_include(<more.h>)\n#define MORE 10\n#else\n#define MORE 0\n#endif\n"
    on_the_host(project, {"a.cpp": source + ANSWER.format("VALUE + MORE")})
    for files, answer in [({}, 1), ({"first/value.h": "#define VALUE 2\n"}, 2), ({"second/more.h": ""}, 12)]:
        system.write(files)
        assert project.build(CXX=compiler).answer == answer


@pytest.mark.parametrize("listed", ["", 'require-files = ["a.cpp"]', 'require-files = ["data.bin"]'])
def test_a_file_that_the_assembler_reads(project, cpu, tmp_path, listed):
    source = f"""asm(".data\\n.local data\\ndata: .incbin \\"{project.root}/data.bin\\"\\n.text");\n"""
    source += 'extern "C" __attribute__((visibility("hidden"))) char data[];\n' + ANSWER.format("data[0]")
    on_the_host(project, {"a.cpp": source, "b.cpp": "// No .incbin here\n"}, listed, sources=["*.cpp"])
    assert project.write({"data.bin": b"\1"}).build("--out", tmp_path / "wheels").answer == 1
    wheel = project.write({"data.bin": b"\2"}).build("--prebuilt=auto", "--prebuilt-urls", tmp_path / "wheels")
    assert (wheel.answer, wheel.compiled) == (2, {"a.cpp"})


@pytest.mark.parametrize("route", ["response file", "long option", "CXX"])
def test_a_header_appears_in_a_folder_that_is_named_in_an_unusual_way(project, cpu, tmp_path, route):
    short, long = (" ".join(f"{flag}{tmp_path}/{n}" for n in "ab") for flag in ("-I", "--include-directory="))
    flags = {"response file": ["@r.rsp"], "long option": long.split(), "CXX": []}[route]
    source = '#include "value.h"\n' + ANSWER.format("VALUE")
    on_the_host(project, {"a.cpp": source, "r.rsp": short}, f"cxx-flags = {flags}")
    for value, folder in enumerate("ba"):
        Project(tmp_path).write({f"{folder}/value.h": f"#define VALUE {value}\n"})
        assert project.build(CXX=f"c++ {short}" if route == "CXX" else "c++").answer == value


def test_a_library_appears_in_a_folder_that_a_response_file_names(project, cpu, tmp_path):
    files = {"a.cpp": FROM_LIBRARY, "r.rsp": f"-L{tmp_path}/a -L{tmp_path}/b -lfoo"}
    on_the_host(project, files, 'link-flags = ["@r.rsp"]')
    for value, folder in enumerate("ba"):
        static_library(tmp_path / folder / "libfoo.a", f"int foo(void) {{ return {value}; }}")
        assert project.build().answer == value


@pytest.mark.parametrize("key", ['cxx-flags = ["-Icurrent/.."]', 'include-dirs = ["current/.."]'])
def test_the_parent_of_a_link_is_the_one_that_the_compiler_means(project, cpu, tmp_path, key):
    Project(tmp_path).write({"far/inner/x.h": "", "far/value.h": "#define VALUE 2\n"})
    source = "#include <value.h>\n" + ANSWER.format("VALUE")
    on_the_host(project, {"a.cpp": source, "value.h": "#define VALUE 1\n"}, key)
    (project.root / "current").symlink_to(tmp_path / "far/inner")
    assert project.build().answer == 2


class TestTheLookupSeesOutsideTheProject:
    @pytest.fixture
    def publish(self, project, cpu, tmp_path):
        """Releases a wheel that answers 1, and gives a build that may take it."""

        def call(source, table, **variables):
            on_the_host(project, {"a.cpp": source}, table)
            assert project.build("--out", tmp_path / "wheels", **variables).answer == 1
            lookup = ("--prebuilt=auto", "--prebuilt-urls", tmp_path / "wheels")
            assert "using the prebuilt" in project.build(*lookup, **variables).log
            return lambda **changed: project.build(*lookup, **changed)

        return call

    def test_a_response_file(self, publish, tmp_path):
        (file := tmp_path / "r.rsp").write_text("-DVALUE=1")
        build = publish(ANSWER.format("VALUE"), f'cxx-flags = ["@{file}"]')
        file.write_text("-DVALUE=2")
        assert build().answer == 2

    def test_a_library_that_ldflags_leads_to(self, publish, tmp_path):
        for value in (1, 2):
            static_library(tmp_path / f"{value}/libfoo.a", f"int foo(void) {{ return {value}; }}")
        build = publish(FROM_LIBRARY, 'libraries = ["foo"]', LDFLAGS=f"-L{tmp_path}/1")
        assert build(LDFLAGS=f"-L{tmp_path}/2").answer == 2

    def test_a_header_that_hid_another(self, publish, tmp_path):
        Project(tmp_path).write({f"{value}/value.h": f"#define VALUE {value}\n" for value in (1, 2)})
        folders = f'include-dirs = ["{tmp_path}/1", "{tmp_path}/2"]'
        build = publish("#include <value.h>\n" + ANSWER.format("VALUE"), folders)
        (tmp_path / "1/value.h").unlink()
        assert build().answer == 2


def test_a_response_file_within_another(project, cpu):
    files = {"a.cpp": ANSWER.format("VALUE"), "outer.rsp": f"@{project.root}/inner.rsp\n"}
    on_the_host(project, files, 'cxx-flags = ["@outer.rsp"]')
    for value in (1, 2):
        assert project.write({"inner.rsp": f"-DVALUE={value}\n"}).build().answer == value


@pytest.mark.parametrize(
    ("test", "name"),
    [
        ('#define NAME "new.txt"\n#if __has_include(NAME)', "new.txt"),
        ('#define MY_HAS_INCLUDE(x) __has_include(x)\n#if MY_HAS_INCLUDE("new.h")', "new.h"),
    ],
)
def test_a_file_appears_for_a_macro_in_has_include(project, cpu, test, name):
    on_the_host(project, {"a.cpp": f"{test}\n{ANSWER.format(2)}#else\n{ANSWER.format(1)}#endif\n"})
    assert project.build().answer == 1
    assert not project.build().compiled
    assert project.write({name: ""}).build().answer == 2


@pytest.mark.any_rocm
def test_has_include_sees_a_file_of_any_kind_from_the_hipified_copy(project, rocm):
    test = '#define NAME "tuning.txt"\n#if __has_include(NAME)\n#include NAME\n#else\n#define VALUE 1\n#endif\n'
    project.configure(extension(sources=["k.cu"]), {"k.cu": test + ANSWER.format("VALUE")})
    assert project.build().answer == 1
    assert project.write({"tuning.txt": "#define VALUE 2\n"}).build().answer == 2
    assert project.write({"tuning.txt": "#define VALUE 3\n"}).build().answer == 3
    assert not project.build().compiled


def test_a_header_is_edited_during_the_build(project, cpu, tmp_path):
    header = project.root / "value.h"
    late = executable(tmp_path / "late", f"""\"$@\" && case "$*" in *a.cpp*) echo '#define VALUE 2' >{header};; esac""")
    on_the_host(project, {"a.cpp": '#include "value.h"\n' + ANSWER.format("VALUE"), "value.h": "#define VALUE 1\n"})
    first = project.build("--launcher", late)
    assert "value.h changed during the build" in first.log and first.manifest["read"]["value.h"] == ""
    assert project.build("--launcher", late).answer == 2


def test_a_generator_writes_new_sources_beside_the_others(project, cpu):
    script = """open("csrc/made.cpp", "w").write('extern "C" int foo() { return 7; }')"""
    more = 'generate = [["{python}", "make.py"]]'
    wheel = on_the_host(project, {"csrc/a.cpp": FROM_LIBRARY, "make.py": script}, more, ["csrc/*.cpp"]).build()
    assert wheel.answer == 7
    assert "csrc/made.cpp" not in wheel.manifest["read"]


def test_dot_dot_from_a_linked_folder_leads_where_the_compiler_takes_it(project, rocm):
    files = {
        "real/csrc/k.cu": f'#include "../config.h"\nstatic_assert(RIGHT);\n{KERNEL}',
        "real/config.h": "#define RIGHT sizeof(cudaError_t)\n",
        "config.h": "#error the other one\n",
    }
    project.configure(extension(sources=["csrc/k.cu"]), files)
    (project.root / "csrc").symlink_to("real/csrc")
    assert "real/config.h" in project.build().manifest["read"]


@pytest.mark.parametrize("name", ["body.cu", "body.txt"])
def test_a_macro_names_a_file_that_is_no_header(project, rocm, name):
    files = {"k.cu": f'#define BODY "{name}"\n#include BODY\n', name: f"cudaError_t status;\n{KERNEL}"}
    wheel = project.configure(extension(), files).build()
    assert name in wheel.manifest["read"]
    assert ("An sdist made in a fresh checkout would be incomplete" in wheel.log) == (name == "body.txt")
    with tarfile.open(project.root / "dist" / project.hook("build_sdist", "dist").value) as archive:
        assert f"demo-1.0/{name}" in archive.getnames()


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["csrc", "first"])
@pytest.mark.parametrize("vendor", ["cpu", "rocm"])
@pytest.mark.wide("csrc")
def test_a_new_file_hides_the_one_that_a_macro_names(project, request, tmp_path, vendor, folder):
    request.getfixturevalue(vendor)
    source = "csrc/a.cpp" if vendor == "cpu" else "csrc/a.cu"
    text = '#define NAME "value.txt"\n#include NAME\nextern "C" const char* value() { return VALUE; }\n'
    text += KERNEL if vendor == "rocm" else ""
    files = {source: text, "first/other.h": "", "second/value.txt": '#define VALUE "the old one"\n'}
    more = f'backends = ["{vendor}"]\ninclude-dirs = ["first", "second"]'
    project.configure(extension(sources=[source], more=more), files)
    options, cache = ("--launcher", need(debian.ccache)), {"CCACHE_DIR": tmp_path / "ccache"}
    assert b"the old one" in project.build(*options, **cache).read(".so")
    project.write({f"{folder}/value.txt": '#define VALUE "the new one"\n'})
    assert b"the new one" in project.build(*options, **cache).read(".so")
    assert not project.build(*options, **cache).compiled


def test_the_extensions_name_is_defined_for_a_header_that_a_variable_supplies(project, cpu, tmp_path):
    (tmp_path / "name.h").write_text("#ifndef TORCH_EXTENSION_NAME\n#error undefined\n#endif\n")
    table = "".join(extension(name, ["a.cpp"], 'backends = ["cpu"]') for name in ("demo._C", "demo._D"))
    project.configure(table, {"a.cpp": "#include <name.h>\n"}).build(CXXFLAGS=f"-I{tmp_path}")
    assert sum("-DTORCH_EXTENSION_NAME=_" in command for command in project.commands()) == 2


def test_files_of_one_name_do_not_share_a_macro_unnoticed(plan):
    overrides = "".join(
        f'[[tool.hipext.extensions.overrides]]\nfiles = ["sm{sm}/gemm.cu"]\ncuda.archs = ["{sm / 10}"]\n'
        for sm in (90, 100)
    )
    files = {"sm90/gemm.cu": KERNEL, "sm100/gemm.cu": KERNEL}
    report = plan(extension(sources=["*/gemm.cu"], more=overrides), "--archs", "9.0", files=files)
    macros = report["extensions"][0]["macros"]
    assert "HIPEXT_BUILT_SM90_GEMM_CU=1" in macros and "HIPEXT_BUILT_SM100_GEMM_CU=1" not in macros
    assert "HIPEXT_BUILT_GEMM_CU is defined if any of" in report["said"]


@pytest.mark.wide("rocm")
def test_cppflags_reach_both_compilers(project, gpu):
    check = "static_assert(FROM_CPPFLAGS == 3);\n"
    project.configure(extension(sources=["k.cu", "a.cpp"]), {"k.cu": check + KERNEL, "a.cpp": check})
    assert project.build(CPPFLAGS="-DFROM_CPPFLAGS=3 -D_FORTIFY_SOURCE=2").compiled == {"k.cu", "a.cpp"}


def test_headers_and_macros_given_to_nvccs_host_compiler_reach_the_device_code(project, gpu):
    flags = ["-Xcompiler", "-Wall,-Iinc", "-Xcompiler", "-include", "-Xcompiler", "tile.h", "-Xcompiler=-D,FACTOR=2"]
    fallback = "#ifndef TILE\n#define TILE 1\n#endif\n"
    source = f'{fallback}#include "stream.h"\nstatic_assert(TILE * FACTOR == 32);\n{KERNEL}'
    headers = {
        "tile.h": "#define TILE 16\n",
        "inc/stream.h": "#include <cuda_runtime.h>\nextern cudaStream_t stream;\n",
    }
    project.configure(extension(more=f"flags = {flags}"), {"k.cu": source, **headers})
    assert "dropped" not in project.build().log


def test_the_text_of_flags_stays_text(project, gpu):
    text = "$HOME $(touch RAN) `touch RAN`, a\\\\b"
    flags = f"""flags = ['-DFLAG="{text}"', '-Xcompiler', '-DOTHER=$(touch${{IFS}}RAN)']"""
    flags += f"""\ndefines = ['DEFINE="{text}"']"""
    source = f'static_assert(sizeof(FLAG) > 9);\nextern "C" const char* said() {{ return FLAG "|" DEFINE; }}\n{KERNEL}'
    wheel = project.configure(extension(more=flags), {"k.cu": source}).build()
    plain = text.replace("\\\\", "\\")
    assert f"{plain}|{plain}".encode() in wheel.read(".so")
    assert not list(project.root.rglob("RAN"))


def test_force_and_clean_are_obeyed(project, cpu):
    setup = """
        from setuptools import setup
        from hipext import BuildExtension, CUDAExtension
        setup(name="demo", ext_modules=[CUDAExtension("a", ["a.cpp"], backends=["cpu"])],
              cmdclass={"build_ext": BuildExtension})
    """
    project.write({"setup.py": setup, "a.cpp": ""})

    def compiles(*words):
        return "compiling 1 of 1" in run(sys.executable, "setup.py", *words, cwd=project.root).stderr

    assert [compiles("build_ext"), compiles("build_ext"), compiles("build_ext", "--force")] == [True, False, True]
    compiles("clean", "--all")
    assert not (project.root / "build").exists()


class TestAPrebuiltWheel:
    FILES = {  # noqa: RUF012
        "csrc/a.cpp": 'extern "C" int foo(); int made();\n' + ANSWER.format("FORCED + made() + foo()"),
        "config/forced.h": '#include "../deep/value.h"\n',
        "deep/value.h": "#define FORCED 1\n",
        "parts/body.cu": "int made() { return 10; }\n",
        "tools/make.py": """import sys; open(sys.argv[1] + "/made.cpp", "w").write('#include "body.cu"')""",
    }
    TABLE = """
        include-dirs = ["parts"]
        cxx-flags = ["-include", "config/forced.h"]
        link-flags = ["-Lthird", "-lfoo"]
        generate = [["{python}", "tools/make.py", "{out}"]]
    """

    def test_is_missed_after_an_edit_that_only_the_tools_would_see(self, project, cpu, tmp_path):
        on_the_host(project, self.FILES, self.TABLE, ["csrc/a.cpp", "{out}/made.cpp"])
        static_library(project.root / "third/libfoo.a", "int foo(void) { return 100; }")
        assert project.build("--out", tmp_path / "wheels").answer == 111
        lookup = ("--prebuilt", "only", "--prebuilt-urls", tmp_path / "wheels")
        assert "using the prebuilt" in project.build(*lookup).log
        with tarfile.open(project.root / "dist" / project.hook("build_sdist", "dist").value) as archive:
            held = archive.getnames()
        for name in ("deep/value.h", "parts/body.cu", "third/libfoo.a"):
            assert f"demo-1.0/{name}" in held
            original = (project.root / name).read_bytes()
            keeping_time(project.root / name, original + b"\n")
            assert f"it was built from another {name}" in project.fail(*lookup)
            project.write({name: original})

    def test_is_missed_after_an_edit_of_what_a_generator_reads(self, project, cpu, tmp_path):
        script = (
            """import sys; open(sys.argv[1] + "/a.h", "w").write(f"// {sys.argv}\\n" + open("data/table").read())"""
        )
        files = {"a.cpp": '#include "a.h"\n' + ANSWER.format("VALUE"), "tools/make.py": script}
        table = 'include-dirs = ["{out}"]\ngenerate = [["{python}", "tools/make.py", "{out}"]]'
        on_the_host(project, {**files, "data/table": "#define VALUE 1"}, table).build("--out", tmp_path / "wheels")
        lookup = ("--prebuilt=auto", "--prebuilt-urls", tmp_path / "wheels")
        assert "using the prebuilt" in project.build(*lookup).log
        wheel = project.write({"data/table": "#define VALUE 2"}).build(*lookup)
        assert wheel.answer == 2 and "the generators now write another" in wheel.log

    def test_is_missed_after_an_edit_in_a_folder_that_is_named_by_its_whole_path(self, project, cpu, tmp_path):
        def checkout(name, value):
            root = Project(tmp_path / name).write({"include/value.h": f"#define VALUE {value}\n"}).root
            files = {"a.cpp": "#include <value.h>\n" + ANSWER.format("VALUE")}
            return on_the_host(Project(root / "python"), files, f'include-dirs = ["{root}/python/../include"]')

        checkout("maintainer", 1).build("--out", tmp_path / "wheels")
        lookup = ("--prebuilt=auto", "--prebuilt-urls", tmp_path / "wheels")
        assert "using the prebuilt" in checkout("user/deeper", 1).build(*lookup).log
        wheel = checkout("editor", 2).build(*lookup)
        assert wheel.answer == 2 and "another value.h, which lies outside" in wheel.log
