"""An owner's environment, and small wheels, sources and indexes to install into it from."""

import base64
import os
import shutil
import site
import sys
import sysconfig
import tempfile
import textwrap
import venv
import zipfile
from functools import cache
from importlib import metadata
from pathlib import Path

import pytest

from tests.support import REPOSITORY, Project, run

TAG = f"cp3{sys.version_info.minor}-cp3{sys.version_info.minor}-{sysconfig.get_platform().replace('-', '_')}"
only_pip = pytest.mark.parametrize("installer", ["pip"])
only_uv = pytest.mark.parametrize("installer", ["uv"])

# A build backend that starts in a tenth of setuptools' time. Its wheel holds the folder `files`.
_BACKEND = """\
import os, pathlib, shutil, zipfile
NAME, VERSION, INFO = %r
FOLDER = f"{NAME}-{VERSION}.dist-info"
%s
def prepare_metadata_for_build_wheel(out, config_settings=None):
    os.mkdir(f"{out}/{FOLDER}")
    for name, text in INFO.items():
        pathlib.Path(out, FOLDER, name).write_text(text)
    return FOLDER

def build_wheel(out, config_settings=None, metadata_directory=None, editable=False):
    own = pathlib.Path("files").absolute()
    paths = [path for path in own.rglob("*.*") if path.is_file() and "__pyc" not in str(path)]
    files = {str(path.relative_to(own)): path.read_bytes() for path in paths}
    files = {f"{NAME}.pth": f"{own}\\n"} if editable else files
    %s
    files |= {f"{FOLDER}/{name}": text for name, text in INFO.items()}
    files[f"{FOLDER}/RECORD"] = "".join(f"{name},,\\n" for name in files)
    with zipfile.ZipFile(f"{out}/{NAME}-{VERSION}-py3-none-any.whl", "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return os.path.basename(wheel.filename)

def build_editable(out, config_settings=None, metadata_directory=None):
    return build_wheel(out, config_settings, editable=True)

prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel
"""
_MODULE = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
__attribute__((weak)) bool start(PyObject*);
PyMODINIT_FUNC PyInit__C() {
  PyObject* module = PyModule_Create(&definition);
  return !start || start(module) ? module : nullptr;
}
"""
_KERNEL = "#include <hip/hip_runtime.h>\n__global__ void kernel(float* x) { *x = 1; }\n"
_RUNTIME = """
extern "C" {
void** __hipRegisterFatBinary() { return nullptr; }
void __hipRegisterFunction() {}
void __hipUnregisterFatBinary() {}
void __hipPopCallConfiguration() {}
void hipLaunchKernel() {}
}
"""


def dist_info(name, version, requires=(), tag="py3-none-any"):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    return {
        "METADATA": "\n".join([*lines, *(f"Requires-Dist: {one}" for one in requires), ""]),
        "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {str(tag.endswith('any')).lower()}\nTag: {tag}\n",
        "RECORD": "",
    }


@cache
def binary(library="libc10.so", more="", target=""):
    """A module `_C` as another machine built it: linked to that library of torch's, with a kernel for that AMD GPU."""
    with tempfile.TemporaryDirectory() as folder:
        files = {"module.cpp": _MODULE + _RUNTIME + more, "kernel.hip": _KERNEL}
        root, objects = Project(Path(folder)).write(files).root, []
        if target:
            rocm = os.environ["ROCM_HOME"]
            flags = [f"--rocm-path={rocm}", f"--offload-arch={target}", "-nogpulib", "-fPIC", "-O1"]
            run(f"{rocm}/llvm/bin/clang++", *flags, "-c", "kernel.hip", cwd=root)
            objects.append("kernel.o")
        run("g++", "-shared", "-xc++", "/dev/null", f"-Wl,-soname,{library}", "-o", library, cwd=root)
        flags = [f"-I{sysconfig.get_path('include')}", "-Wl,--no-as-needed"]
        run("g++", "-shared", "-fPIC", *flags, "module.cpp", *objects, library, "-o", "_C.so", cwd=root)
        return (root / "_C.so").read_bytes()


def commit_all(folder):
    for words in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-m", "a"]):
        run("git", *words, cwd=folder)


def serve_index(server, files, login=""):
    """A simple index at `/simple`, with the files at `/files`. With a login, it refuses every request that lacks it."""

    def page(body):
        expected = f"Basic {base64.b64encode(login.encode()).decode()}"
        is_allowed = lambda handler: not login or handler.headers.get("Authorization") == expected  # noqa: E731
        return lambda handler: handler.reply(body) if is_allowed(handler) else handler.reply(b"", 401)

    for name in {file.name.partition("-")[0] for file in files}:
        links = [f'<a href="/files/{file.name}">{file.name}</a>' for file in files if file.name.startswith(f"{name}-")]
        server.routes[f"/simple/{name}/"] = page("".join(links).encode())
    server.routes |= {f"/files/{file.name}": page(file.read_bytes()) for file in files}
    return server.url.replace("://", f"://{login}@" if login else "://") + "/simple"


class Owner:
    """An environment with hipext and torch. They are linked into it, as a copy would take gigabytes."""

    _LINKED = (
        *("torch", "nvidia", "typing_extensions", "numpy", "sympy", "mpmath", "setuptools", "_distutils_hack"),
        *("distutils-precedence", "wheel", "packaging", "ninja", "filelock", "platformdirs", "elftools", "backports"),
        *("tomli", "pyproject_hooks", "requests", "urllib3", "idna", "certifi", "charset_normalizer"),
    )

    def __init__(self, folder, installer, torch):
        venv.create(folder, symlinks=True)
        self.folder, self.python, self.links = folder, folder / "bin/python", folder.parent / "links"
        self.site, self.installer = next(folder.glob("lib/*/site-packages")), installer
        self.links.mkdir(exist_ok=True)
        wanted = (*self._LINKED, "pip") if installer == "pip" else self._LINKED
        for entry in Path(site.getsitepackages()[0]).iterdir():
            is_metadata_of_part = entry.suffix == ".dist-info" and entry.name.startswith(("torch", "nvidia"))
            if entry.name.startswith(wanted) and not is_metadata_of_part and entry.name != "torch":
                (self.site / entry.name).symlink_to(entry)
        (self.site / "hipext").symlink_to(REPOSITORY / "hipext")
        (self.site / "torch").symlink_to(torch)
        if not (torch / "lib").exists():  # A stub gets the one library that the tests' binaries need.
            (torch / "lib").mkdir()
            run("cc", "-shared", "-xc", "/dev/null", "-Wl,-soname,libc10.so", "-o", torch / "lib/libc10.so")
            (torch / "__init__.py").write_text("import ctypes\nctypes.CDLL(f'{__path__[0]}/lib/libc10.so')\n")
        self.torch_version = metadata.version("torch").partition("+")[0] + "+owners"
        self.has("torch", self.torch_version, {})

    def has(self, name, version, files=None, requires=()):
        """Puts a package there as an installer would have."""
        files = {f"{name}.py": f"version = {version!r}\n"} if files is None else dict(files)
        folder = f"{name}-{version}.dist-info"
        files |= {f"{folder}/{file}": text for file, text in dist_info(name, version, requires).items()}
        Project(self.site).write(files | {f"{folder}/RECORD": "".join(f"{file},,\n" for file in files)})

    def hipext(self, *words, **options):
        result = run(self.python, "-m", "hipext", *words, cwd=self.folder.parent, **options)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def install(self, *words, **options):
        return self.hipext("install", "--no-index", "--find-links", "links", *words, **options)

    def refuses(self, *words, offline=True, **variables):
        """Gives the message, and checks that nothing has changed."""
        before = self.snapshot()
        words = ["--no-index", "--find-links", "links", *words] if offline else words
        said = self.hipext("install", *words, fails=True, **variables).stderr
        assert differences(self.snapshot(), before) == {}
        return said.partition("hipext: error: ")[2]

    def own_installer(self, *words, **options):
        """The pip or uv that hipext would use."""
        command = [self.python, "-m", "pip"] if self.installer == "pip" else ["uv", "pip"]
        return run(*command, *words, cwd=self.folder.parent, VIRTUAL_ENV=self.folder, **options).stdout

    def ask(self, code, **variables):
        return run(self.python, "-B", "-c", code, cwd=self.folder, **variables).stdout.strip()

    def publish(self, name, version, files=None, requires=(), tag="py3-none-any"):
        """A wheel on the owner's index."""
        folder = f"{name}-{version}.dist-info"
        members = {f"{folder}/{file}": text for file, text in dist_info(name, version, requires, tag).items()}
        members |= files or {f"{name}.py": f"version = {version!r}\n"}
        members[f"{folder}/RECORD"] = "".join(f"{member},,\n" for member in members)
        with zipfile.ZipFile(path := self.links / f"{name}-{version}-{tag}.whl", "w") as archive:
            for member, content in members.items():
                archive.writestr(member, content)
        return path

    def publish_native(self, content, name="theirs", version="1.0", init="from . import _C\n", **options):
        files = {f"{name}/__init__.py": init, f"{name}/_C.so": content}
        return self.publish(name, version, files, tag=TAG, **options)

    def source(self, name, version="1.0", files=None, requires=(), needs=(), on_start="", on_build="pass"):
        """A project's folder. `needs` are its build requirements, and the statements run in its build backend."""
        facts = (name, version, dist_info(name, version, requires))
        files = files or {f"{name}.py": f"version = {version!r}\nis_from_source = True\n"}
        table = f'[build-system]\nrequires = {list(needs)}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        backend = _BACKEND % (facts, textwrap.dedent(on_start), on_build)
        own = {"pyproject.toml": table, "backend.py": backend.encode()}
        folder = self.folder.parent / "sources" / f"{name}-{version}"
        return Project(folder).write(own | {f"files/{file}": content for file, content in files.items()}).root

    def publish_source(self, folder, name=None):
        name = name or folder.name
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copytree(folder, Path(scratch, name))
            return Path(shutil.make_archive(str(self.links / name), "gztar", scratch, name))

    def snapshot(self):
        return snapshot(self.folder)


def differences(first, second):
    """Of two snapshots. pytest would take minutes to show them."""
    pairs = {key: (first.get(key), second.get(key)) for key in first.keys() | second.keys()}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def snapshot(root):
    """Links are not followed. Bytecode and uv's own lock do not count."""
    paths = [Path(folder, name) for folder, folders, files in os.walk(root) for name in folders + files]
    return {
        path: os.readlink(path) if path.is_symlink() else (path.stat().st_mode, path.is_file() and path.read_bytes())
        for path in paths
        if "__pycache__" not in path.parts and path.name != ".lock"
    }
