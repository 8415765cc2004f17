"""Small packages that are written for torch's builder alone, and an owner's environment to install them into."""

import os
import site
import sys
import textwrap
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from tests.rig import rocm_torch
from tests.support import KERNEL, REPOSITORY, Project, run

# Python's own interface, since torch's headers would take a minute to compile.
MODULE = """\
#include <Python.h>
#ifndef ANSWER
#define ANSWER 42
#endif
#define TEXT(name) #name
#define NAME(name) TEXT(name)
#define JOIN(name) PyInit_##name
#define INIT(name) JOIN(name)
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, NAME(TORCH_EXTENSION_NAME)};
PyMODINIT_FUNC INIT(TORCH_EXTENSION_NAME)() {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", ANSWER);
  return module;
}
"""
_SETUP = """\
import os, torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension
options = dict(name="theirs", version="1.0", packages=["theirs"], cmdclass={"build_ext": BuildExtension})
options["ext_modules"] = [CUDAExtension("theirs._C", ["module.cpp", "kernel.cu"])]
%s
setup(**options)
"""


class Package(Project):
    def setup(self, changes="", files=None):
        """`changes` are statements that may edit `options`, the arguments of `setup()`."""
        sources = {"module.cpp": MODULE, "kernel.cu": KERNEL, "theirs/__init__.py": ""}
        return self.write({**sources, "setup.py": _SETUP % textwrap.dedent(changes), **(files or {})})


@pytest.fixture
def package(tmp_path):
    (tmp_path / "package").mkdir()
    return Package(tmp_path / "package")


@pytest.fixture
def under_run(monkeypatch, tmp_path):
    """`hipext run -- python ...`, where Python imports the torch of the backend's fixture."""
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "extensions"))

    def call(*words, settings=(), **options):
        options.setdefault("PYTHONPATH", os.environ.get("HIPEXT_TORCH", ""))
        return run(sys.executable, "-m", "hipext", "run", *settings, "--", sys.executable, *words, **options)

    return call


def in_place(package, under_run, *settings, **options):
    return under_run("setup.py", "build_ext", "--inplace", settings=settings, cwd=package.root, **options)


class Owner:
    """An environment with hipext and torch. They are linked into it, as a copy would take gigabytes."""

    _LINKED = (
        *("torch", "nvidia", "typing_extensions", "numpy", "sympy", "mpmath", "setuptools", "_distutils_hack"),
        *("distutils-precedence", "wheel", "packaging", "ninja", "filelock", "platformdirs", "elftools", "backports"),
        "tomli",
    )

    def __init__(self, folder, installer):
        venv.create(folder)
        self.folder, self.python, self.links = folder, folder / "bin/python", folder.parent / "links"
        self.site = next(folder.glob("lib/*/site-packages"))
        self.links.mkdir()
        wanted = (*self._LINKED, "pip") if installer == "pip" else self._LINKED
        for entry in Path(site.getsitepackages()[0]).iterdir():
            is_metadata_of_part = entry.suffix == ".dist-info" and entry.name.startswith(("torch", "nvidia"))
            if entry.name.startswith(wanted) and not is_metadata_of_part:
                (self.site / entry.name).symlink_to(entry)
        (self.site / "hipext").symlink_to(REPOSITORY / "hipext")
        torch = Path(os.environ.pop("HIPEXT_TORCH", rocm_torch.TORCH.parent), "torch")
        (self.site / "torch").unlink()
        (self.site / "torch").symlink_to(torch)
        self.torch_version = metadata.version("torch").partition("+")[0] + "+owners"
        (info := self.site / f"torch-{self.torch_version}.dist-info").mkdir()
        for name, text in _dist_info("torch", self.torch_version).items():
            (info / name).write_text(text)

    def install(self, *words, **options):
        command = [self.python, "-m", "hipext", "install", "--no-index", "--find-links", "links", *words]
        result = run(*command, cwd=self.folder.parent, **options)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def ask(self, code):
        return run(self.python, "-B", "-c", code, cwd=self.folder).stdout.strip()

    def publish(self, name, version, files=None, requires=(), tag="py3-none-any"):
        """A wheel on the owner's index."""
        folder = f"{name}-{version}.dist-info"
        members = {f"{folder}/{file}": text for file, text in _dist_info(name, version, requires, tag).items()}
        members |= files or {f"{name}.py": f"version = {version!r}\n"}
        members[f"{folder}/RECORD"] = "".join(f"{member},,\n" for member in members)
        with zipfile.ZipFile(path := self.links / f"{name}-{version}-{tag}.whl", "w") as archive:
            for member, content in members.items():
                archive.writestr(member, content)
        return path

    def snapshot(self):
        """Links are not followed."""
        paths = [Path(folder, name) for folder, folders, files in os.walk(self.folder) for name in folders + files]
        return {
            path: path.is_file() and not path.is_symlink() and path.read_bytes()
            for path in paths
            if "__pycache__" not in path.parts and path.name != ".lock"  # uv's own.
        }


def _dist_info(name, version, requires=(), tag="py3-none-any"):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    return {
        "METADATA": "\n".join([*lines, *(f"Requires-Dist: {one}" for one in requires), ""]),
        "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {str(tag.endswith('any')).lower()}\nTag: {tag}\n",
        "RECORD": "",
    }


@pytest.fixture(params=["pip", "uv"])
def installer(request):
    return request.param


@pytest.fixture
def make_owner(tmp_path):
    return lambda installer: Owner(tmp_path / "owner's env", installer)


@pytest.fixture
def owner(rocm, installer, make_owner):
    return make_owner(installer)
