"""`hipext run` as a wrapper of any command."""

import json
import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.owner.conftest import MODULE
from tests.owner.owners import Owner
from tests.support import Project, hipext, run

RUN = [sys.executable, "-m", "hipext", "run"]


def test_streams_arguments_and_status_are_the_commands_own():
    script = 'cat; printf "[%s]" "$@"; echo oops >&2; exit 7'
    command = [*RUN, "--", "sh", "-c", script, "sh", "a b", "--json", "--", ""]
    result = subprocess.run(command, input=b"\xff\n", capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (7, b"\xff\n[a b][--json][--][]", b"oops\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGPIPE])
def test_a_signal_ends_it_as_it_would_the_command(number):
    assert subprocess.run([*RUN, "--", "sh", "-c", f"kill -{int(number)} $$"]).returncode == -number


def test_a_command_that_cannot_be_run():
    result = subprocess.run([*RUN, "--", "train.py"], capture_output=True, text=True)
    assert result.returncode == 127
    assert "Try `hipext run -- python train.py`" in result.stderr
    assert "name a command" in hipext("run", fails=True).stderr


def test_settings_reach_the_command_and_a_wrong_one_stops_it(tmp_path):
    script = 'echo "$HIPEXT_ARCHS/$HIPEXT_JOBS/$HIPEXT_BUILD_DIR"'
    words = ["--archs", "gfx942", "--archs", "gfx1100", "--jobs", "3", "--build-dir", "b", "--", "sh", "-c", script]
    assert hipext("run", *words, cwd=tmp_path).stdout == f"gfx942 gfx1100/3/{tmp_path}/b\n"
    assert "must be a whole number" in hipext("run", "--jobs", "many", "--", "true", fails=True).stderr


def test_a_python_without_torch_imports_nothing_more(under_run, tmp_path):
    code = "import sys as backend\nprint(sorted(backend.modules), backend.path, backend.excepthook)"
    (tmp_path / "run_in_process.py").write_text(code)  # Both look a little like an installer's call of a backend.
    for words in (["-c", code], [tmp_path / "run_in_process.py"]):
        assert under_run(*words).stdout == run(sys.executable, *words).stdout


def test_the_users_sitecustomize_still_runs_also_under_two_runs(under_run, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')\nvalue = 1\n")
    code = "import sitecustomize; print(sitecustomize.value)"
    result = under_run("-m", "hipext", "run", "--", sys.executable, "-u", "-c", code, PYTHONPATH=tmp_path)
    assert result.stdout.split()[-2:] == ["mine", "1"]
    assert not result.stderr


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_only_the_documented_variables_are_added(locale):
    given = {"PATH": os.environ["PATH"], **locale}
    lines = subprocess.check_output([*RUN, "--", "env"], env=given, text=True).splitlines()
    changed = {name for name, _, value in (line.partition("=") for line in lines) if given.get(name) != value}
    for_installers = {"PIP_NO_BUILD_ISOLATION", "UV_NO_BUILD_ISOLATION", "PIP_NO_CACHE_DIR", "UV_NO_CACHE"}
    for_uv = {"PATH", "HIPEXT_RUN_PYTHON", "UV_CONSTRAINT", "PIP_CONSTRAINT", "BASH_FUNC_uv%%"}
    assert changed == {"PYTHONPATH", "HIPEXT_RUN", *for_installers, *for_uv}
    assert len(lines) == len(changed | given.keys())


def test_settings_reach_the_command_as_they_were_given():
    code = "import os; from hipext._config.settings import read_settings as read; s = read({}, os.environ); "
    code += "print(s.cache_limit >> 20, s.archs, s.debug, s.lean_headers)"
    options = ["--cache-limit=512MB", "--archs=gfx942", "--archs=gfx1100", "--debug", "--lean-headers=0"]
    assert run(*RUN, *options, "--", sys.executable, "-c", code).stdout == "512 gfx942 gfx1100 True False\n"


_BUILDS_NOTHING = """\
import copy, importlib, inspect, json, os, pickle, subprocess, sys, types
from unittest import mock
import cloudpickle, torch
from torch.cuda import get_device_capability, is_available
from library import builder

def names_modules():
    modules = torch.cuda, torch.version, builder, subprocess, os
    return [module.__name__ for module in modules], torch.cuda.is_available(), torch.version.hip

functions = [is_available, get_device_capability, torch.cuda.get_arch_list, os.system, os.getenv, subprocess.Popen]
functions += [getattr(builder, name) for name in ("load", "include_paths", "remove_extension_h_precompiler_headers")]
version, environ = torch.version, os.environ
with open(sys.argv[1], "wb") as stream:
    cloudpickle.dump([names_modules, lambda: (version.__name__, environ["PWD"]), functions], stream)

with mock.patch("torch.cuda.is_available", lambda: "patched"), mock.patch("torch.version.cuda", "patched"):
    patched = [torch.cuda.is_available(), torch.version.cuda]
print(json.dumps({
    "types": [repr(type(one)) for one in (torch, torch.cuda, torch.version, os.environ, is_available)],
    "pickles": [pickle.loads(pickle.dumps(one)) is one for one in functions],
    "same object": [torch.cuda.is_available is is_available, torch.cuda.get_device_capability is get_device_capability],
    "loaders": [sorted(vars(module.__loader__)) for module in (torch, builder)],
    "names": [dir(torch.version), dir(torch.cuda), hasattr(torch.version, "absent")],
    "source": inspect.getsource(get_device_capability),
    "patched": [patched, torch.cuda.is_available is is_available],
    "path": sys.path,
    "programs": [folder for folder in os.getenv("PATH").split(":") if not folder.endswith("startup/programs")],
    "variables": {name: os.getenv(name) for name in ("CUDA_HOME", "TORCH_CUDA_ARCH_LIST", "FORCE_CUDA")},
    "status": [os.system("exit 3"), subprocess.call(args="exit 4", shell=True)],
    "version": [torch.version.cuda, importlib.reload(torch.version).cuda],
}))
"""
_UNPICKLE = """\
import pickle, sys
names_modules, closure, functions = pickle.load(open(sys.argv[1], "rb"))
print(names_modules(), closure()[0], len(functions), "hipext" in sys.modules)
"""


@pytest.mark.any_rocm
@pytest.mark.wide("cuda")
def test_a_program_that_builds_nothing_notices_nothing(gpu, under_run, tmp_path):
    # The builder comes from another module, since one that imports it is given answers about CUDA.
    library = "from torch.utils import cpp_extension as builder"
    Project(tmp_path).write({"main.py": _BUILDS_NOTHING, "worker.py": _UNPICKLE, "library.py": library})
    options = {"cwd": tmp_path, "PYTHONPATH": os.environ.get("HIPEXT_TORCH", "")}
    plain = run(sys.executable, "main.py", "plain.pickle", **options)
    result = under_run("main.py", "run.pickle", **options)
    assert json.loads(result.stdout) == json.loads(plain.stdout)
    assert "hipext:" not in result.stderr
    worker = run(sys.executable, "worker.py", "run.pickle", **options).stdout
    assert worker.startswith("(['torch.cuda', 'torch.version', 'torch.utils.cpp_extension', 'subprocess', 'os'], False")
    assert worker.endswith(" torch.version 9 False\n")


_IN_ANOTHER_ENVIRONMENT = """\
import importlib.metadata, importlib.util, sys
def show():
    found = [name for name in ("pytest", "cloudpickle", "pip") if importlib.util.find_spec(name)]
    print(sys.path, found, sorted(one.name for one in importlib.metadata.distributions()))
    try:
        import pytest
    except ImportError:
        print("no pytest")
import torch
from torch.utils.cpp_extension import load
show()
if sys.argv[1:]:
    assert load("other", "module.cpp").answer == 42
show()
"""


@pytest.fixture
def other_python(tmp_path):
    """That of an environment with torch, and with neither hipext nor what only hipext needs."""
    other = Owner(tmp_path / "other", "uv", Path(find_spec("torch").origin).parent)
    for link in other.site.iterdir():
        if link.name.startswith(("hipext", "packaging", "platformdirs", "elftools", "pyproject_hooks", "backports")):
            link.unlink()
    return other.python


@pytest.mark.slow
def test_another_environments_python_sees_only_its_own_packages_and_still_builds(other_python, tmp_path):
    Project(tmp_path).write({"main.py": _IN_ANOTHER_ENVIRONMENT, "module.cpp": MODULE})
    plain = run(other_python, "main.py", cwd=tmp_path).stdout
    assert "no pytest" in plain
    assert (
        run(*RUN, "--", other_python, "main.py", "build", cwd=tmp_path, TORCH_EXTENSIONS_DIR=tmp_path).stdout == plain
    )


def test_another_environments_build_gets_a_requirement_that_only_hipexts_has(light, installer, tmp_path):
    (light.site / "hipext").unlink()
    light.publish("cloudpickle", "99")
    source = light.source("pure", needs=["cloudpickle"], on_start="import cloudpickle; assert cloudpickle.version")
    command = [light.python, "-m", "pip"] if installer == "pip" else ["uv", "pip"]
    run(*RUN, "--", *command, "install", "--no-index", "--find-links", light.links, source, VIRTUAL_ENV=light.folder)
    assert light.ask("import pure; print(pure.version)") == "1.0"


_DOUBTFUL = """\
__global__ void kernel(float* x) {
#if __CUDA_ARCH__ >= 800
  asm volatile("mbarrier.inval.b64 [%0];" ::"l"(x));
#else
  *x = 2;
#endif
}
"""


@pytest.mark.any_rocm
@pytest.mark.wide("pip")
def test_an_installer_does_not_hide_a_notice(owner, package, tmp_path):
    package.setup(files={"kernel.cu": _DOUBTFUL})
    hipext_run = [owner.python, "-m", "hipext", "run", "--"]
    if owner.installer == "pip":  # Into a file that a script has opened, and that pip goes on writing to.
        command = [owner.python, "-m", "pip", "wheel", "--no-deps", package.root]
        run(*hipext_run, "sh", "-c", 'exec >log 2>&1; "$@"; exit', "sh", *command, cwd=tmp_path)
    else:
        with open(tmp_path / "log", "w") as log:
            command = ["uv", "pip", "install", "--python", owner.python, "--target", tmp_path / "aside", package.root]
            subprocess.run([*hipext_run, *command], stdout=log, stderr=log, check=True)
    said = (tmp_path / "log").read_text()
    assert {"pip": "Successfully built theirs", "uv": "+ theirs==1.0"}[owner.installer] in said
    assert said.count("hipext: notice: theirs._C is compiled as for") == 1
    assert "hipext: compiling" not in said


def test_a_notice_also_reaches_a_pipe_once(light):
    source = light.source("pure", on_start="from hipext import _console; _console.notice('mind this')")
    command = [light.python, "-m", "pip"] if light.installer == "pip" else ["uv", "pip"]
    words = ["install", "--no-index", source]
    said = light.hipext("run", "--", *command, *words, VIRTUAL_ENV=light.folder).stderr
    assert said.count("hipext: notice: mind this\n") == 1
