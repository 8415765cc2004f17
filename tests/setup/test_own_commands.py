"""A project's own setuptools commands run as they would under torch's builder."""

import json
import sys
import textwrap

import pytest

from tests.support import extension, hipext, python, run, stub_torch

SOURCE = 'extern "C" int answer() { return VALUE; }\n'
BASES = {
    "hipext": "from hipext import BuildExtension as Base",
    "setuptools": "from setuptools.command.build_ext import build_ext as Base",
}
ON_THE_HOST = 'backends = ["cpu"]'


def with_command(project, base, body, table=None, arguments=""):
    setup = f"from setuptools import setup\n{BASES[base]}\nclass Own(Base):\n"
    setup += textwrap.indent(textwrap.dedent(body), "    ") + f'\nsetup(cmdclass={{"build_ext": Own}}, {arguments})\n'
    return project.configure(
        table or extension(sources=["a.cpp"], more=ON_THE_HOST), {"setup.py": setup, "a.cpp": SOURCE}
    )


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize(
    "body",
    [
        'def build_extension(self, ext): ext.define_macros.append(("VALUE", "5")); super().build_extension(ext)',
        'def build_extension(self, ext): ext.extra_compile_args += ["-DVALUE=5"]; Base.build_extension(self, ext)',
        'def build_extensions(self): self.compiler.define_macro("VALUE", "5"); Base.build_extensions(self)',
        'def build_extensions(self): self.compiler.compiler_so.append("-DVALUE=5"); super().build_extensions()',
        'def run(self): self.extensions[0].define_macros.append(("VALUE", "5")); Base.run(self)',
    ],
    ids=["one", "one-by-name", "compiler", "command-line", "run"],
)
def test_it_adds_a_define(project, cpu, base, body):
    wheel = with_command(project, base, body).build()
    assert wheel.answer == 5
    assert [one["name"] for one in wheel.manifest["extensions"]] == ["demo._C"]


def test_each_extension_is_there_when_its_own_step_returns(project, cpu):
    body = """
        def build_extension(self, ext):
            import ctypes
            ext.define_macros.append(("VALUE", str(len(ext.name))))
            super().build_extension(ext)
            if ext.name != "demo._gpu":
                print("saw", ctypes.CDLL(self.get_ext_fullpath(ext.name)).answer())
    """
    table = "".join(extension(name, ["a.cpp"], ON_THE_HOST) for name in ("demo._C", "demo._more"))
    wheel = with_command(project, "hipext", body, table + extension("demo._gpu")).build()
    assert "saw 7" in wheel.log and "saw 10" in wheel.log
    names = [[one["name"] for one in wheel.manifest[kind]] for kind in ("extensions", "skipped")]
    assert names == [["demo._C", "demo._more"], ["demo._gpu"]]
    assert not project.build().compiled


@pytest.mark.parametrize(("base", "kind"), [("hipext", "Exception"), ("setuptools", "CompileError")])
def test_it_goes_on_without_its_kernels(project, cpu, base, kind):
    body = f"""
        def build_extensions(self):
            from setuptools.errors import CompileError
            try:
                super().build_extensions()
            except {kind} as error:
                print("caught", error)
                self.extensions = []
    """
    wheel = with_command(project, base, body).build()
    assert "caught a.cpp failed" in wheel.log and "went on without demo._C" in wheel.log
    assert not any(name.endswith(".so") for name in wheel.names())
    assert wheel.python("from demo import _hipext; print(list(_hipext.skipped))") == "['_C']"


def test_a_file_of_the_guards_name_is_not_overwritten(project, cpu):
    mine = project.fixture("twins").write({"twins/_hipext.py": "mine = 1\n"}).root / "twins/_hipext.py"
    assert "Rename yours" in hipext("rebuild", project.root, fails=True).stderr and mine.read_text() == "mine = 1\n"
    mine.unlink()
    for _ in range(2):
        hipext("rebuild", project.root)


def test_clean_removes_only_what_hipext_made(project, cpu):
    with_command(project, "hipext", "pass").write({"a.cpp": "int answer;"}).build()
    project.write({"build/hipext/notes.txt": "mine"})
    assert list(project.root.glob("build/hipext/cpu-*"))
    run(sys.executable, "setup.py", "clean", cwd=project.root)
    assert not list(project.root.glob("build/hipext/cpu-*")) and (project.root / "build/hipext/notes.txt").exists()


def test_a_failure_leaves_setup_as_an_exception_and_shows_no_traceback(project, cpu):
    setup = """
        import sys
        from setuptools import setup
        from hipext import BuildExtension, CUDAExtension
        try:
            setup(name="demo", ext_modules=[CUDAExtension("a", ["a.cpp"], backends=["cpu"])],
                  cmdclass={"build_ext": BuildExtension})
        except Exception:
            print("caught")
            raise
    """
    project.write({"setup.py": setup, "a.cpp": SOURCE})
    result = run(sys.executable, "setup.py", "build_ext", cwd=project.root, fails=True)
    assert "caught" in result.stdout
    assert "hipext: error: a.cpp failed" in result.stderr and "Traceback" not in result.stderr


def test_a_project_that_does_not_ask_for_hipext_is_left_alone(project):
    setup = "import hipext, setuptools; hipext.BuildExtension; print(setuptools.setup(name='a').cmdclass.keys())"
    assert "build_ext" not in run(sys.executable, "-c", setup, "check", cwd=project.root).stdout
    listing = (
        "from importlib.metadata import entry_points as e; print(e(group='setuptools.finalize_distribution_options'))"
    )
    assert "hipext" not in run(sys.executable, "-c", listing).stdout


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the wheel is for Python 3.11")
def test_the_limited_api_that_bdist_wheel_is_told(project, cpu):
    setup = """
        from distutils.core import setup
        from hipext import CUDAExtension
        from sibling import NAME
        setup(name=NAME, version="1", packages=["demo"], ext_package="demo",
              ext_modules=[CUDAExtension("_C", ["a.cpp"], py_limited_api=True, backends=["cpu"])],
              options={"bdist_wheel": {"py_limited_api": "cp311"}})
    """
    files = {"setup.py": setup, "sibling.py": "NAME = 'demo'", "a.cpp": "", "demo/__init__.py": ""}
    wheel = project.write(files).build()
    assert "-cp311-abi3-" in wheel.path.name
    assert python("import demo._C; print(demo._C.__name__)", wheel.install()) == "demo._C"


def test_a_sibling_module_under_a_declared_backend(project, cpu):
    project.configure(extension(sources=["a.cpp"], more=ON_THE_HOST), {"a.cpp": "", "sibling.py": ""})
    script = "import sibling, setuptools; setuptools.setup()"
    command = [f"{sys.prefix}/bin/hipext", "build", project.root]
    project.write({"setup.py": script})
    assert "sys.path.insert(0, os.path.dirname(__file__))" in run(*command, fails=True).stderr
    project.write({"setup.py": f"import os, sys; sys.path.insert(0, os.path.dirname(__file__)); {script}"})
    assert run(*command).stdout.strip().endswith(".whl")


def test_plan_sees_past_setup_requires(project, tmp_path):
    setup = "import setuptools, hipext; setuptools.setup(setup_requires=['ninja'], ext_modules=[hipext.CUDAExtension('a', ['k.cu'])])"  # noqa: E501
    project.configure("", {"setup.py": setup})
    report = hipext("plan", project.root, "--json", "--archs", "8.0", "--torch", stub_torch(tmp_path, cuda="13.0"))
    assert [one["name"] for one in json.loads(report.stdout)["extensions"]] == ["a"]
    assert project.hook("get_requires_for_build_sdist").value == ["ninja"]


@pytest.mark.parametrize("command", ["plan", "build", "ci"])
def test_a_table_under_another_backend(project, cpu, command):
    project.configure(extension(sources=["a.cpp"], more=ON_THE_HOST), {"a.cpp": ""})
    project.edit("pyproject.toml", "hipext.backend", "setuptools.build_meta")
    result = hipext(command, project.root)
    assert "pip would ship no extension" in result.stdout + result.stderr


def test_a_user_with_no_home_and_no_entry_in_the_password_file(project, cpu, tmp_path):
    project.configure(extension(sources=["a.cpp"], more=ON_THE_HOST), {"a.cpp": ""})
    code = """if True:
        import os, pwd, sys
        del os.environ["HOME"], os.environ["XDG_CACHE_HOME"]
        pwd.getpwuid = lambda uid: {}[uid]
        from hipext._cli import main
        main(["build", "--build-dir", "~/builds"])
    """
    run(sys.executable, "-c", code, cwd=project.root, TMPDIR=tmp_path, HOME=tmp_path)
    assert list(tmp_path.glob("hipext-*/torch-*"))


def test_a_large_file_is_packed_whole_and_listed_in_the_record(project, cpu):
    table = extension(sources=["a.cpp"], more=ON_THE_HOST) + '[tool.setuptools.package-data]\ndemo = ["*.bin"]\n'
    content = bytes(range(256)) * 80_000
    wheel = project.configure(table, {"a.cpp": "", "demo/large.bin": content}).build()
    run(sys.executable, "-m", "wheel", "unpack", wheel.path, "--dest", project.root / "unpacked")
    assert next(project.root.glob("unpacked/*/demo/large.bin")).read_bytes() == content
