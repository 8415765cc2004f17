"""Small packages that are written for torch's builder alone, and an owner's environment to install them into."""

import os
import sys
import textwrap
from pathlib import Path

import pytest

from tests.conftest import TORCHES
from tests.owner.owners import Owner
from tests.rig import rocm_torch
from tests.support import KERNEL, Project, run, stub_torch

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


@pytest.fixture(params=["pip", "uv"])
def installer(request):
    return request.param


@pytest.fixture
def make_owner(tmp_path):
    """With the torch of the backend's fixture."""

    def make(installer):
        torch = Path(os.environ.pop("HIPEXT_TORCH", rocm_torch.TORCH.parent), "torch")
        return Owner(tmp_path / "owner's env", installer, torch)

    return make


@pytest.fixture
def owner(rocm, installer, make_owner):
    return make_owner(installer)


@pytest.fixture
def light(installer, tmp_path, monkeypatch):
    """An owner for tests in which torch's builder has no part. Its ROCm torch takes no time to import."""
    monkeypatch.setenv("HIPEXT_ARCHS", "gfx942")
    return Owner(tmp_path / "owner's env", installer, stub_torch(tmp_path / "stub", **TORCHES["rocm"]))
