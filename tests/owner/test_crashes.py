"""A fault in hipext's own code is not the package's, and the package's own fault is not hipext's."""

import json

import pytest

from tests.owner.conftest import MODULE
from tests.owner.owners import only_pip
from tests.support import Project

_BLAME = "hipext has crashed, which is its own fault and not the package's."
# Each fault is a wrong value in one of hipext's modules, so that hipext's own lines raise.
_FAULT_IN_THE_BUILD = "import hipext._plan.sources; hipext._plan.sources.LANGUAGES = None\n"
_HIDING = """\
class Hiding(BuildExtension):
    def build_extensions(self):
        try:
            super().build_extensions()
        except Exception:
            %s
options["cmdclass"] = {"build_ext": Hiding}
"""


@pytest.mark.any_rocm
@pytest.mark.parametrize(
    ("installer", "reaction"), [("pip", "self.extensions = []"), ("uv", "raise SystemExit('Is CUDA installed?')")]
)
def test_a_crash_that_the_package_hides(owner, package, reaction):
    package.setup(_FAULT_IN_THE_BUILD + _HIDING % reaction)
    message = owner.refuses(package.root)
    assert message.startswith(_BLAME)
    assert "TypeError" in message
    assert "hipext/_plan/sources.py:" in message


@pytest.mark.any_rocm
@only_pip
def test_a_crash_while_a_setup_script_makes_its_extensions(owner, package):
    package.setup("import hipext._owner.shim.originals as o; o._originals = None\nCUDAExtension('a', [])")
    message = owner.refuses(package.root)
    assert message.startswith(_BLAME)
    assert "of a setup.py" not in message


def test_a_crash_before_the_script_starts_stops_it(package, under_run, tmp_path):
    Project(tmp_path / "site").write(
        {"sitecustomize.py": "import hipext._owner.shim.entry as e; e._FORCE_BUILD = None"}
    )
    package.write({"setup.py": "print('went on')\nimport torch.utils.cpp_extension\n"})
    result = under_run("setup.py", cwd=package.root, PYTHONPATH=tmp_path / "site", fails=True)
    assert _BLAME in result.stderr
    assert not result.stdout


_CASES = """\
import json, os, subprocess, torch
from torch.utils import cpp_extension as builder
from hipext._owner.shim import crashes, scripts

def unhashable():
    raise type("Own", (Exception,), {"__hash__": None})

def in_load():
    import hipext._plan.sources
    hipext._plan.sources.LANGUAGES = None
    builder.load("a", "module.cpp")

def in_a_library():
    scripts.parse_script(1)

theirs = {
    "no variable": lambda: os.environ["ABSENT"],
    "no text": lambda: os.environ.update(A=1),
    "no command": lambda: os.system(None),
    "no such option": lambda: subprocess.run(["true"], absent=1),
    "no such version": lambda: torch.version.absent,
    "no such argument": lambda: torch.cuda.get_arch_list(1),
    "no list": lambda: builder.CUDAExtension("a", [], libraries=None),
    "no name": lambda: builder.CUDAExtension(1, []),
    "no such keyword": lambda: builder.include_paths(absent=1),
    "no distribution": lambda: builder.BuildExtension.with_options(use_ninja=False)(None),
    "no start": lambda: builder.load("failing", "failing.cpp"),
    "no hash": unhashable,
    "no source": lambda: builder.load("a", "absent.cpp"),
}
verdicts = {}
for name, call in {**theirs, "in load": in_load, "in a library": in_a_library}.items():
    try:
        call()
    except Exception as error:
        verdicts[name] = [any(error is one for one in crashes.reported), crashes.report(error)]
print(json.dumps([list(theirs), verdicts]))
"""


@pytest.mark.any_rocm
def test_whose_exception_it_is(rocm, package, under_run):
    failing = MODULE.replace("return module;", 'return PyErr_Format(PyExc_ValueError, "no GPU");')
    package.setup(files={"main.py": _CASES, "failing.cpp": failing})
    result = under_run("main.py", cwd=package.root)
    theirs, verdicts = json.loads(result.stdout)
    assert [verdicts.pop("in load"), verdicts.pop("in a library")] == [[True, True], [False, True]]
    assert verdicts == {name: [False, False] for name in theirs}
    assert result.stderr.count(_BLAME) == 2
