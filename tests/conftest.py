import json
import os
import re
import shutil
import sys
import sysconfig
from dataclasses import dataclass

import pytest
from filelock import FileLock

from hipext._archs.parse import parse_either
from hipext._cli import main
from hipext._machine.facts import Host
from tests import rig
from tests.rig import cuda as cuda_rig
from tests.rig import old_rocm as old_rocm_rig
from tests.rig import rocm as rocm_rig
from tests.rig import rocm_torch, wheels
from tests.support import REPOSITORY, Project, need, run, stub_torch

_AFFECTS_BUILDS = re.compile(
    r"(HIPEXT|CUDA|ROCM|HIP|HSA|ROCR|NVCC|CCACHE|PIP|UV|CONDA|TORCH|PYTORCH)(_.*)?|(AMD)?GPU_\w+|MAX_JOBS|CC|CXX"
    r"|(C|CXX|LD)FLAGS|VIRTUAL_ENV|PYTHON(PATH|DONTWRITEBYTECODE)|(?i:\w+_proxy)|\w+_CA_BUNDLE|SSL_CERT_FILE"
)
_SLOW_FIXTURES = {"cuda", "rocm", "old_rocm", "each_rocm", "cpu", "gpu", "backend", "release", "wheelhouse", "light"}
TORCHES = {
    "cuda": {"version": "2.14.1+cu130", "cuda": "13.0"},
    "rocm": {"version": "2.14.1+rocm7.2", "hip": "7.2.53211", "rocm": "7.2.0"},
    "cpu": {"version": "2.13.0+cpu"},
}


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One folder for all the workers of a run."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base


@pytest.fixture(scope="session", autouse=True)
def _plain_machine(shared):
    """No GPU, no settings, no index, and caches of the run's own."""
    with pytest.MonkeyPatch.context() as patch:
        for name in filter(_AFFECTS_BUILDS.fullmatch, list(os.environ)):
            patch.delenv(name)
        for name, value in {
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
            "XDG_CACHE_HOME": str(shared / "cache"),
            "HIPEXT_LAUNCHER": "none",
            "CUDA_VISIBLE_DEVICES": "",
            "ROCM_BOOTSTRAP_DISABLE_DETECTION": "1",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_OFFLINE": "1",
            "UV_NO_CONFIG": "1",
        }.items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return Project(tmp_path / "project")


@dataclass
class Backend:
    name: str
    label: str
    one: str
    """A target, for builds in which any will do."""


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(need(cuda_rig.toolkit)))
    monkeypatch.setenv("HIPEXT_ARCHS", "8.0")
    return Backend("cuda", "cu130", "8.0")


def _use_rocm(monkeypatch, root, torch):
    monkeypatch.setenv("ROCM_HOME", str(root))
    monkeypatch.setenv("HIPEXT_TORCH", str(torch))
    monkeypatch.setenv("HIPEXT_ARCHS", "gfx942")
    return Backend("rocm", "rocm" + ".".join(rocm_rig.version(root).split(".")[:2]), "gfx942")


@pytest.fixture
def old_rocm(monkeypatch):
    return _use_rocm(monkeypatch, need(old_rocm_rig.toolkit), need(rocm_torch.old_overlay))


@pytest.fixture
def rocm(request, monkeypatch):
    """ROCm 7.2. Where Debian no longer has it, a test marked `any_rocm` gets 6.2, and any other skips."""
    try:
        return _use_rocm(monkeypatch, rocm_rig.toolkit(), need(rocm_torch.overlay))
    except rig.MovedOnError:
        if request.node.get_closest_marker("any_rocm"):
            return request.getfixturevalue("old_rocm")
        raise


@pytest.fixture(params=["old_rocm", "rocm"])
def each_rocm(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def cpu(monkeypatch):
    monkeypatch.setenv("HIPEXT_BACKEND", "cpu")
    return Backend("cpu", "cpu", "")


@pytest.fixture(params=["cuda", "rocm"])
def gpu(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["cuda", "rocm", "cpu"])
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Gives its JSON, with the exit status as `status`."""

    def call(*words):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, words), "--json"])
        return {"status": stop.value.code, **json.loads(capsys.readouterr().out)}

    return call


@pytest.fixture
def plan(project, tmp_path, monkeypatch, cli):
    """`hipext plan` for a table, on a machine with only a stub of torch, no toolkit, and the GPUs named."""

    def call(table, *words, torch="cuda", gpus="", files=None, **variables):
        project.configure(table, files)
        stub = stub_torch(tmp_path / "site", **(TORCHES[torch] if isinstance(torch, str) else torch))
        with monkeypatch.context() as patch:
            for name, value in {"CUDA_HOME": "/absent", "ROCM_HOME": "/absent", **variables}.items():
                patch.setenv(name, value)
            patch.setattr(Host, "gpus", parse_either(gpus))
            report = cli("plan", project.root, "--torch", stub, *words)
        report["archs"] = {one["name"]: one["archs"] for one in report.get("extensions", [])}
        report["said"] = "\n".join(report.get("notices", []))
        return report

    return call


@pytest.fixture(scope="session")
def wheelhouse(shared):
    """hipext's own wheel, and all that an isolated build with it needs."""
    folder = shared / "wheelhouse"
    with FileLock(shared / "wheelhouse.lock"):
        if not any(folder.glob("hipext-*")):
            shutil.copytree(need(wheels.dependencies), folder, dirs_exist_ok=True)
            run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, REPOSITORY)
    return folder


def pytest_addoption(parser):
    parser.addoption("--wide", action="store_true", help="also run the cases that are marked `wide`")


def _is_wide(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return any(not mark.args or any(value in mark.args for value in values) for mark in item.iter_markers("wide"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--wide"):
        config.hook.pytest_deselected(items=list(filter(_is_wide, items)))
        items[:] = [item for item in items if not _is_wide(item)]
    for item in items:
        if _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


def pytest_report_header():
    return f"compilers are kept in {rig.CACHE}"
