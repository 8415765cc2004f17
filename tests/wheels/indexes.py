"""Package indexes on loopback, PyTorch's among them, and users' environments that install from them."""

import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata

from packaging.utils import canonicalize_name
from wheel.wheelfile import WheelFile

from hipext._machine.torch_install import read_torch
from tests.rig import rocm_torch
from tests.support import need, run

_TORCH_IMPORTS = "torchgen functorch nvidia typing_extensions.py sympy mpmath networkx jinja2 markupsafe fsspec"


class _Files(SimpleHTTPRequestHandler):
    """A folder's listing is a valid page of a PEP 503 index."""

    def log_message(self, *arguments):
        self.server.seen.append(self.path)


@contextmanager
def serving_folder(folder):
    folder.mkdir(exist_ok=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=folder)) as server:
        server.folder, server.url, server.seen = folder, f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def publish(index, *files):
    for file in files:
        link = index / canonicalize_name(file.name.partition("-")[0]) / file.name
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(file)


def _write_wheel(index, name, version, headers=(), files=None):
    (folder := index / name).mkdir(parents=True)
    stem = f"{name.replace('-', '_')}-{version}"
    with WheelFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for file, text in (files or {}).items():
            wheel.writestr(file, text)
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *headers, ""]
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")


def _link(folder, entries):
    folder.mkdir(parents=True)
    for entry in entries:
        (folder / entry.name).symlink_to(entry)
    return folder


def _cpu_torch(site):
    """The CUDA torch, saying of itself what a CPU torch says."""
    torch = _link(site / "torch", (one for one in rocm_torch.TORCH.iterdir() if one.name != "__pycache__"))
    fields = f"\n__version__ = '{metadata.version('torch').partition('+')[0]}+cpu'\ncuda = None\n"
    (torch / "version.py").unlink()
    (torch / "version.py").write_text((rocm_torch.TORCH / "version.py").read_text() + fields)
    return site


def write_torch_indexes(folder, scratch):
    """One index for each backend, as PyTorch has. Each wheel only points at a torch that is on this machine.

    Returns the indexes' names by backend.
    """
    packages = rocm_torch.TORCH.parent
    imports = _link(scratch / "imports", (packages / name for name in _TORCH_IMPORTS.split()))
    sites = {
        "cuda": _link(scratch / "cuda", [rocm_torch.TORCH, packages / "nvidia"]),
        "rocm": need(rocm_torch.overlay),
        "cpu": _cpu_torch(scratch / "cpu"),
    }
    names = {}
    for backend, site in sites.items():
        version = read_torch(site / "torch").version
        names[backend] = name = version.partition("+")[2]
        requires = []
        if backend == "rocm":  # As from ROCm 7.14.
            release = name.removeprefix("rocm")
            requires = [f"Requires-Dist: rocm[libraries,device-all]=={release}.*"]
            extras = ["Provides-Extra: libraries", "Provides-Extra: device-all"]
            device = 'Requires-Dist: rocm-sdk-device-gfx942; extra == "device-all"'
            _write_wheel(folder / name, "rocm", f"{release}.0", [*extras, device])
            _write_wheel(folder / name, "rocm-sdk-device-gfx942", f"{release}.0")
        _write_wheel(folder / name, "torch", version, requires, {"torch.pth": f"{site}\n{imports}\n"})
    return names


class User:
    """An environment with no compiler and no hipext. `installer` is `pip` or `uv`."""

    def __init__(self, folder, installer):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        self.folder, self.installer, self.interpreter = folder, installer, folder / "bin/python"

    def install(self, index, *words, **variables):
        command = {
            "pip": ["pip", "--python", self.interpreter, "install"],
            "uv": ["uv", "pip", "install", "--python", self.interpreter],
        }[self.installer]
        variables = {
            "PIP_NO_CACHE_DIR": "1",
            "UV_NO_CACHE": "1",
            "PATH": self.folder / "bin",
            "PIP_NO_INDEX": "0",
            "UV_OFFLINE": "0",
            **variables,
        }
        return run(sys.executable, "-m", *command, "--index-url", index, *words, cwd=self.folder, **variables)

    def take_torch(self, index):
        self.install(index, "--force-reinstall", "torch")

    def python(self, *words, **options):
        return run(self.interpreter, *words, cwd=self.folder, PATH=self.folder / "bin", **options)
