"""A binary that would not import is not built in silence."""

import json

import pytest

from tests.support import executable, extension, hipext, python, run

CALLER = 'extern "C" int answer() {{ {}; return 1; }}\n'


def on_the_host(project, files, more=""):
    sources = [name for name in files if name.endswith(".cpp")]
    return project.configure(extension(sources=sources, more=f'backends = ["cpu"]\n{more}'), files)


@pytest.mark.parametrize(
    ("declared", "defined", "words"),
    [
        ("void go(const float*);", "void go(float*) {}", ["go(float const*)", "nearest that it defines is go(float*)"]),
        ('extern "C" void go(float*);', "void go(float*) {}", ['declared extern "C"']),
        ("void go(float*);", "[[gnu::used]] static void go(float*) {}", ["static or in an unnamed namespace"]),
        (
            "template <class T = float> void go(float*);",
            "template <class T> void go(float*) {}\ntemplate void go<int>(float*);",
            ["void go<float>(float*)", "void go<int>(float*)", "Instantiate"],
        ),
        ("namespace c10 { void go(float*); }\nusing c10::go;", "", ["c10::go(float*)", "does not export"]),
    ],
    ids=["parameters", "linkage", "static", "template", "torch"],
)
def test_a_certain_fault_fails_the_build(project, cpu, declared, defined, words):
    said = on_the_host(project, {"a.cpp": declared + CALLER.format("go(nullptr)"), "b.cpp": defined}).fail()
    assert all(word in said for word in words), said


def test_the_check_can_be_turned_off_and_inspect_still_says_it(project, cpu):
    files = {"a.cpp": "void go(const float*);" + CALLER.format("go(nullptr)"), "b.cpp": "void go(float*) {}"}
    on_the_host(project, files, "allow-undefined-symbols = true").build()
    wheel = on_the_host(project, files).build("--allow-undefined-symbols")
    assert "go(float const*)" in project.fail()
    [report] = json.loads(hipext("inspect", "--json", wheel.path, fails=False).stdout)["wheels"]
    assert "go(float const*)" in report["load_problems"][0]
    assert "undefined symbol: _Z2goPKf" in wheel.python("import demo._C", fails=True)


def test_what_another_module_may_supply_is_a_notice_each_time(project, cpu):
    files = {"a.cpp": "namespace other { void go(); }" + CALLER.format("other::go()"), "b.cpp": "void go() {}"}
    for _ in range(2):
        log = on_the_host(project, files).build().log
        assert "notice: demo._C uses other::go()" in log and "It defines go()" in log


def test_torch_and_python_supply_their_own(project, cpu):
    source = "#include <Python.h>\n#include <c10/core/DeviceType.h>\n"
    source += CALLER.format("c10::DeviceTypeName(c10::kCPU); PyErr_Clear()")
    assert "notice" not in on_the_host(project, {"a.cpp": source}).build().log


def test_a_library_off_the_loaders_path_and_its_cure(project, cpu):
    files = {"a.cpp": 'extern "C" int side();\nextern "C" int answer() { return side(); }', "side.c": "int side() { return 5; }"}  # fmt: skip  # noqa: E501
    on_the_host(project, files, 'libraries = ["side"]\nlibrary-dirs = ["demo"]')
    run("cc", "-shared", "side.c", "-o", "demo/libside.so", cwd=project.root)
    log = project.build().log
    assert "needs libside.so, and the loader will not find it" in log and "-Wl,-rpath,$ORIGIN" in log
    cure = 'link-flags = ["-Wl,-rpath,$ORIGIN"]\n[tool.setuptools.package-data]\ndemo = ["libside.so"]'
    wheel = on_the_host(project, files, f'libraries = ["side"]\nlibrary-dirs = ["demo"]\n{cure}').build()
    assert "notice" not in wheel.log and wheel.answer == 5


def test_load_explains_a_failed_import(project, cpu, tmp_path):
    project.write({"a.cpp": "void go(const float*);" + CALLER.format("go(nullptr)"), "b.cpp": "void go(float*) {}"})
    # A newer g++ differs from this one in linking to a libstdc++ with a later version of a symbol.
    project.write({"new/lib.c": "void newer() {}", "new/versions": "GLIBCXX_3.4.99 { newer; };"})
    project.write({"c.cpp": 'extern "C" void newer();' + CALLER.format("newer()")})
    library = ["-shared", "lib.c", "-Wl,--version-script=versions,-soname,libstdc++.so.6", "-o", "libnew.so"]
    run("cc", *library, cwd=project.root / "new")
    compiler = executable(tmp_path / "g++-99", f'case "$*" in --version) echo "g++ 99.1";; *-shared*) c++ "$@" {project.root}/new/libnew.so;; *) c++ "$@";; esac')  # fmt: skip  # noqa: E501
    code = f"""
        import os, hipext
        os.chdir({str(project.root)!r})
        for kind, module in [(ImportError, True), (OSError, False)]:
            try:
                hipext.load("a", ["a.cpp", "b.cpp"], is_python_module=module)
            except kind as error:
                print(isinstance(error, hipext.HipextError), error)
        os.environ["CXX"] = {str(compiler)!r}
        try:
            hipext.load("c", ["c.cpp"])
        except ImportError as error:
            print(error)
    """
    said = python(code)
    assert said.count("True a was built, and does not load") == said.count("defines is go(float*)") == 2
    assert "compiled by g++ 99.1, and needs GLIBCXX_3.4.99. This process has loaded /" in said
