"""`hipext install`, through real pip and uv, with a folder for an index."""

import json
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.owner.conftest import MODULE
from tests.support import UNSHARE, hipext, need_mounts, run, wait_until

pytestmark = pytest.mark.any_rocm
_TAG = f"cp3{sys.version_info.minor}-cp3{sys.version_info.minor}-{sysconfig.get_platform().replace('-', '_')}"
_BUILD_SYSTEM = '[build-system]\nrequires = %s\nbuild-backend = "setuptools.build_meta"\n'
_ANSWER = "import torch; from theirs import _C; print(_C.answer)"
only_pip = pytest.mark.parametrize("installer", ["pip"])
only_uv = pytest.mark.parametrize("installer", ["uv"])


def foreign_wheel(owner, tmp_path, library, more=""):
    """As another machine built it: linked to that library of torch's, and answering 7."""
    (source := tmp_path / "foreign.cpp").write_text(MODULE + more)
    run("g++", "-shared", "-xc++", "/dev/null", f"-Wl,-soname,{library}", "-o", tmp_path / library)
    flags = ["-DTORCH_EXTENSION_NAME=_C", "-DANSWER=7", f"-I{sysconfig.get_path('include')}", "-Wl,--no-as-needed"]
    run("g++", "-shared", "-fPIC", *flags, source, tmp_path / library, "-o", tmp_path / "_C.so")
    files = {"theirs/__init__.py": "", "theirs/_C.so": (tmp_path / "_C.so").read_bytes()}
    return owner.publish("theirs", "1.0", files, tag=_TAG)


def publish_source(owner, package):
    shutil.copytree(package.root, package.root.parent / "theirs-1.0")
    shutil.make_archive(str(owner.links / "theirs-1.0"), "gztar", package.root.parent, "theirs-1.0")


def test_a_folder_with_build_requirements_and_dependencies(owner, package):
    owner.publish("torch", "9.0")
    owner.publish("build_helper", "2.0", requires=["torch"])
    owner.publish("dependency", "3.0")
    package.setup(
        """
        import build_helper
        from torch.utils.cpp_extension import CUDA_HOME
        options["install_requires"] = ["torch", "dependency"]
        options["ext_modules"] = options["ext_modules"] if CUDA_HOME else []
        """,
        {"pyproject.toml": _BUILD_SYSTEM % '["setuptools<75", "torch==9.0", "build_helper"]'},
    )
    result = owner.install("--upgrade", "--archs", "gfx1100", package.root)
    assert "theirs 1.0, built here\n  theirs._C: gfx1100; loads\n" in result.stdout
    assert "hipext: answered setup.py: CUDA_HOME is" in result.stderr
    assert "kernel.cu" in result.stderr
    assert all(line.startswith("hipext: ") for line in result.stderr.splitlines())
    assert owner.ask(_ANSWER) == "42"
    assert {path.name.partition("-")[0] for path in owner.site.glob("[bdt]*.dist-info")} >= {"dependency", "theirs"}
    assert not list(owner.site.glob("build_helper*"))
    assert [path.name for path in owner.site.glob("torch-*")] == [f"torch-{owner.torch_version}.dist-info"]


@only_pip
def test_a_git_url_is_built_anew_for_another_gpu(owner, package, tmp_path):
    package.setup()
    for words in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-m", "a"]):
        run("git", *words, cwd=package.root)
    (tmp_path / "requirements.txt").write_text(f"# Kernels\ntheirs @ git+{package.root.as_uri()}\n")
    for target in ("gfx942", "gfx1100"):
        report = json.loads(owner.install("--json", "--archs", target, "-r", "requirements.txt").stdout)
        assert [one["archs"] for one in report["packages"][0]["extensions"]] == [[target]]


@only_uv
def test_an_indexs_wheel_for_the_other_vendor(owner, package, tmp_path):
    foreign_wheel(owner, tmp_path, "libc10_cuda.so")
    before = owner.snapshot()
    refusal = owner.install("theirs", fails=True).stderr
    assert "theirs 1.0 does not fit: it is for CUDA" in refusal
    assert "No index has its source" in refusal
    assert owner.snapshot() == before
    publish_source(owner, package.setup())
    assert "theirs._C: gfx942; loads" in owner.install("theirs").stdout
    assert owner.ask(_ANSWER) == "42"


@only_pip
def test_a_wheel_for_another_torch_that_is_already_installed(owner, package, tmp_path):
    gone = "namespace c10 { extern int removed; }\nint* use = &c10::removed;\n"
    run(owner.python, "-m", "pip", "install", foreign_wheel(owner, tmp_path, "libc10.so", gone))
    publish_source(owner, package.setup())
    assert "undefined symbol: c10::removed" in owner.install("theirs").stderr
    assert owner.ask(_ANSWER) == "42"


@only_uv
def test_a_wheel_that_setup_py_supplies_for_the_other_vendor(owner, package, tmp_path):
    theirs = foreign_wheel(owner, tmp_path, "libc10_cuda.so")
    package.setup(f"""
        import shutil
        from setuptools.command.bdist_wheel import bdist_wheel
        class Cached(bdist_wheel):
            def run(self):
                os.makedirs(self.dist_dir, exist_ok=True)
                shutil.copy({str(theirs)!r}, self.dist_dir)
        options["cmdclass"]["bdist_wheel"] = Cached
    """)
    assert "the wheel that setup.py supplied is not used" in owner.install(package.root).stderr
    assert owner.ask(_ANSWER) == "42"


@only_uv
def test_a_compile_error_is_one_short_message(owner, package):
    package.setup(files={"kernel.cu": "__global__ void kernel() { misspelt(); }\n"})
    before = owner.snapshot()
    message = owner.install(package.root, fails=True).stderr.partition("hipext: error: ")[2]
    assert "kernel.cu:1" in message
    log = Path(message.partition("The full log is ")[2].splitlines()[0])
    assert "misspelt" in log.read_text()
    assert not log.is_relative_to(package.root)
    assert message.endswith("The environment is as it was.\n")
    assert len(message.splitlines()) < 20
    assert owner.snapshot() == before


@only_pip
def test_a_binary_that_does_not_load_undoes_everything(owner, package):
    owner.install(owner.publish("dependency", "1.0"), owner.publish("theirs", "0.9"))
    owner.publish("dependency", "2.0", requires=["another"])
    owner.publish("another", "1.0", {"another/__init__.py": "", "another-1.0.data/scripts/tool": "#!python\n"})
    failing = MODULE.replace("return module;", 'return PyErr_Format(PyExc_ImportError, "not today");')
    changes = "options.update(install_requires=['dependency>=2'], ext_modules=[CppExtension('_C', ['module.cpp'])])"
    package.setup(changes, {"module.cpp": failing})
    (package.root / "kernel.cu").unlink()
    before = owner.snapshot()
    assert "not today" in owner.install(package.root, fails=True).stderr
    assert owner.snapshot() == before


def test_a_read_only_environment_is_refused_before_the_build(owner, package, tmp_path):
    need_mounts(tmp_path)
    script = 'mount --bind -o ro "$1" "$1" && "$1/bin/python" -m hipext install --no-index "$2"'
    said = run(*UNSHARE, "sh", "-c", script, "sh", owner.folder, package.setup().root, fails=True).stderr
    assert f"you cannot write to {owner.site}" in said
    assert "compiling" not in said


@only_pip
def test_it_says_when_another_environment_is_active(owner, tmp_path):
    owner.publish("plain", "1.0")
    assert "notice" not in owner.install("plain", VIRTUAL_ENV=owner.folder).stderr
    assert f"and the active environment is {tmp_path}." in owner.install("plain", VIRTUAL_ENV=tmp_path).stderr


def test_torch_is_never_replaced(owner):
    owner.publish("torch", "1.13")
    owner.publish("dated", "1.0", requires=["torch<2"])
    before = owner.snapshot()
    refusal = owner.install("dated", fails=True).stderr
    assert "torch<2" in refusal
    assert "hipext never replaces your torch" in refusal
    assert owner.snapshot() == before
    owner.install("--no-deps", "dated")
    owner.publish("current", "1.0", requires=["torch"])
    owner.install("current")
    assert owner.install("--force-reinstall", "current").stdout == "Installed current==1.0\n"


def test_an_exception_in_setup_py_is_one_line(owner, package):
    package.write({"setup.py": "print('noise')\nraise RuntimeError('it needs a newer compiler')\n"})
    refusal = owner.install(package.root, fails=True).stderr
    error = "hipext: error: RuntimeError: it needs a newer compiler (at line 2 of a setup.py)"
    assert f"{error}\nThe installer's whole output is in" in refusal


def test_a_crash_of_setup_py_is_one_line_with_its_place(owner, package):
    package.write({"setup.py": "from torch.utils import cpp_extension\ncpp_extension.CUDA_HOME\nNone < 1\n"})
    [error] = [line for line in owner.install(package.root, fails=True).stderr.splitlines() if "error:" in line]
    assert error.endswith("between instances of 'NoneType' and 'int' (at line 3 of a setup.py)")


def test_pkg_resources_for_an_old_script(owner, package):
    if (owner.site / "pkg_resources").exists():
        pytest.skip("this setuptools still has pkg_resources")
    owner.publish("setuptools", "80.0", {"pkg_resources/__init__.py": "VERSION = '5.0'\n"})
    script = "import pkg_resources, setuptools\nsetuptools.setup(name='old', version=pkg_resources.VERSION)\n"
    package.write({"setup.py": script})
    owner.install(package.root)
    assert (owner.site / "old-5.0.dist-info").exists()
    assert not (owner.site / "pkg_resources").exists()


@only_uv
def test_a_package_that_compiles_when_it_is_run_says_so(owner):
    files = {"lazy/__init__.py": "from torch.utils.cpp_extension import load\n", "lazy/kernel.cu": ""}
    assert "hipext run -- python" in owner.install(owner.publish("lazy", "1.0", files)).stdout


@only_pip
def test_editable_and_setup_pys_own_commands(owner, package):
    package.setup()
    assert "theirs._C: gfx942; loads" in owner.install("-e", package.root).stdout
    for answer, command in enumerate(["develop", "install"]):
        run(owner.python, "-m", "pip", "uninstall", "--yes", "theirs")
        package.write({"module.cpp": MODULE.replace("42", str(answer))})
        run(owner.python, "-m", "hipext", "run", "--", owner.python, "setup.py", command, cwd=package.root)
        assert owner.ask(_ANSWER) == str(answer)


@only_pip
def test_it_can_be_stopped(owner, package, tmp_path):
    started = tmp_path / "started"
    package.write({"setup.py": f"import time\nopen({str(started)!r}, 'w').close()\ntime.sleep(600)\n"})
    before = owner.snapshot()
    with subprocess.Popen([owner.python, "-m", "hipext", "install", package.root]) as process:
        wait_until(started.exists)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert owner.snapshot() == before


@only_pip
def test_a_failure_does_not_undo_an_install_that_was_started_beside_it(owner, package, tmp_path):
    started, go_on = tmp_path / "started", tmp_path / "go on"
    command = [str(owner.python), "-m", "hipext", "install", "--no-index"]
    script = f"""\
        import os, subprocess, time
        subprocess.run({[*command, str(owner.publish("nested", "1.0"))]!r}, check=True, timeout=100)
        open({str(started)!r}, "w").close()
        while not os.path.exists({str(go_on)!r}):
            time.sleep(0.05)
        raise RuntimeError("not today")
    """
    package.write({"setup.py": script})
    with subprocess.Popen([*command, package.root]) as failing:
        wait_until(started.exists)
        with subprocess.Popen([*command, owner.publish("good", "1.0")], stderr=subprocess.PIPE, text=True) as good:
            first_line = good.stderr.readline()
            go_on.touch()
            good.communicate()
    assert "waiting for another install" in first_line
    assert (failing.returncode, good.returncode) == (1, 0)
    assert owner.ask("import good; print(good.version)") == "1.0"


def test_on_cuda(cuda, make_owner, package):
    assert "theirs._C: 8.0; loads" in make_owner("uv").install(package.setup().root).stdout


@pytest.mark.parametrize(("words", "message"), [([], "name a package"), (["--target=x", "a"], "its own environment")])
def test_arguments_that_are_refused(words, message):
    assert message in hipext("install", *words, fails=True).stderr
