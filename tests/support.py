"""Projects to build, and ways to look at the results."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
import zipfile
from pathlib import Path

import pytest

from tests.rig import UnavailableError

REPOSITORY = Path(__file__).parent.parent
UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
KERNEL = "__global__ void kernel(float* x) { *x = 1; }\n"
_HEAD = """\
[build-system]
requires = ["hipext"]
build-backend = "hipext.backend"
[project]
name = "demo"
version = "1.0"
"""


def need_mounts(folder):
    """Under UNSHARE, a test can make a disk full or read-only, for root as well."""
    trial = [*UNSHARE, "mount", "-t", "tmpfs", "none", folder]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("this machine allows no mounts in a user namespace")


def need(part):
    """A part of the rig. Where it cannot be had, the test skips; in CI, it fails."""
    try:
        return part()
    except UnavailableError as reason:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(reason))


def run(*command, fails=False, cwd=None, **variables):
    environ = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    environ["PWD"] = str(cwd or Path.cwd())
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, errors="replace", cwd=cwd, env=environ
    )
    assert bool(result.returncode) == fails, result.stdout + result.stderr
    return result


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def hipext(*words, **options):
    result = run(sys.executable, "-m", "hipext", *words, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def extension(name="demo._C", sources=("k.cu",), more=""):
    return (
        f'[[tool.hipext.extensions]]\nname = "{name}"\nsources = {json.dumps(list(sources))}\n{textwrap.dedent(more)}\n'
    )


class Project:
    def __init__(self, root):
        self.root = root

    def write(self, files):
        for name, content in files.items():
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return self

    def configure(self, table, files=None):
        """`table` follows `[tool.hipext]`."""
        toml = f"{_HEAD}[tool.hipext]\n{table}"
        return self.write({"pyproject.toml": toml, "demo/__init__.py": "", "k.cu": KERNEL, **(files or {})})

    def copy_of(self, folder):
        shutil.copytree(
            folder, self.root, ignore=shutil.ignore_patterns("build", "dist", "*.so", "_hipext.py"), dirs_exist_ok=True
        )
        return self

    def fixture(self, name):
        return self.copy_of(REPOSITORY / "tests/projects" / name)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def build(self, *words, **variables):
        result = hipext("build", self.root, "--json", *words, **variables)
        return Wheel(Path(json.loads(result.stdout)["wheel"]), result.stderr)

    def fail(self, *words, **variables):
        return hipext("build", self.root, *words, fails=True, **variables).stderr

    def hook(self, name, *arguments, fails=False, **variables):
        """Calls a hook as a front end does: in a process of its own, in the project's folder."""
        code = f"import json, sys, hipext.backend as b; print(json.dumps(b.{name}(*json.loads(sys.argv[1]))))"
        result = run(
            sys.executable,
            "-c",
            code,
            json.dumps(arguments, default=str),
            cwd=self.root,
            fails=fails,
            **variables,
        )
        assert "Traceback" not in result.stderr, result.stderr
        result.value = None if fails else json.loads(result.stdout.splitlines()[-1])
        return result

    def snapshot(self):
        files = (path for path in self.root.rglob("*") if path.is_file())
        return {
            path: path.read_bytes() for path in files if path.relative_to(self.root).parts[0] not in ("build", "dist")
        }

    def commands(self):
        [graph] = self.root.glob("build/hipext/*/build.ninja")
        return [line.partition(" = ")[2] for line in graph.read_text().splitlines() if line.startswith("  run = ")]


class Wheel:
    def __init__(self, path, log=""):
        self.path, self.log = path, log

    def names(self):
        with zipfile.ZipFile(self.path) as archive:
            return archive.namelist()

    def read(self, suffix):
        [name] = [name for name in self.names() if name.endswith(suffix)]
        with zipfile.ZipFile(self.path) as archive:
            return archive.read(name)

    @property
    def manifest(self):
        return json.loads(self.read("hipext.json"))

    @property
    def compiled(self):
        """The sources that this build compiled."""
        titles = (line.split(" ", 3)[3] for line in self.log.splitlines() if line.startswith("hipext: ["))
        return {title for title in titles if title.endswith((".c", ".cpp", ".cu", ".hip"))}

    def unpack(self):
        folder = Path(tempfile.mkdtemp(dir=self.path.parent))
        with zipfile.ZipFile(self.path) as archive:
            archive.extractall(folder)
        return folder

    @property
    def answer(self):
        """What the `answer()` of its one binary returns."""
        [library] = self.unpack().rglob("_C*.so")
        return number_in(library)

    def install(self):
        folder = Path(tempfile.mkdtemp(dir=self.path.parent))
        run(
            sys.executable,
            "-m",
            "uv",
            "pip",
            "install",
            "--python",
            sys.executable,
            "--no-deps",
            "--target",
            folder,
            self.path,
        )
        return folder

    def python(self, code, **options):
        """Installs the wheel, and runs the code beside the torch that it was built for."""
        return python(code, self.install(), **options)


def torch_path(*folders):
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("HIPEXT_TORCH")]))


def python(code, *folders, fails=False, **variables):
    script = f"import torch\n{textwrap.dedent(code)}"
    result = run(
        sys.executable,
        "-c",
        script,
        cwd=tempfile.gettempdir(),
        fails=fails,
        PYTHONPATH=torch_path(*folders),
        **variables,
    )
    return result.stderr if fails else result.stdout.strip()


def stub_torch(folder, version="2.14.1+cu130", **fields):
    """All that `hipext plan` needs of a torch."""
    (folder / "torch").mkdir(parents=True, exist_ok=True)
    (folder / "torch/__init__.py").write_text("")
    values = {"__version__": version, "cuda": None, "hip": None, **fields}
    (folder / "torch/version.py").write_text("".join(f"{name} = {value!r}\n" for name, value in values.items()))
    return folder / "torch"


def executable(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{textwrap.dedent(script)}\n")
    path.chmod(0o755)
    return path


def runtime_path():
    """Lets a process without torch load a ROCm binary."""
    root = os.environ.get("ROCM_HOME")
    return {"LD_LIBRARY_PATH": f"{root}/lib:{root}/llvm/lib:{os.environ.get('HIPEXT_TORCH')}/torch/lib"} if root else {}


def number_in(library, function="answer"):
    """Calls a function of a binary that needs nothing of torch's, in a process of its own."""
    code = f"import ctypes, sys; print(ctypes.CDLL(sys.argv[1], 1).{function}())"
    return int(run(sys.executable, "-S", "-c", code, library, **runtime_path()).stdout)


def keeping_time(path, content):
    """Writes a file as `cp -p`, `rsync -t` or an unpacked archive would: the time does not show the change."""
    before = path.stat()
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def static_library(path, source):
    """From C source. The same source gives the same bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "part.c").write_text(source)
        run("cc", "-fPIC", "-c", "part.c", cwd=scratch)
        run("ar", "rcD", "made.a", "part.o", cwd=scratch)
        path.write_bytes(Path(scratch, "made.a").read_bytes())
    return path


def lines_run(call):
    """A measure of work that no other load on the machine changes."""
    count = itertools.count()

    def trace(*_):
        next(count)
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(earlier)
    return next(count)
