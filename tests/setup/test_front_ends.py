"""pip, uv and build, with isolation on and no index but local folders."""

import os
import shutil
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.rig import cuda as cuda_rig
from tests.rig import rocm_torch, wheels
from tests.support import REPOSITORY, need, run


class Environment:
    """A user's environment. torch is linked into it, as a copy would take gigabytes."""

    def __init__(self, folder, wheelhouse, installer="uv"):
        venv.create(folder)
        self.folder, self.python, self.installer = folder, folder / "bin/python", installer
        self.site = next(folder.glob("lib/*/site-packages"))
        self.links = ["--no-index", "--find-links", wheelhouse]
        for entry in rocm_torch.TORCH.parent.iterdir():
            if (
                entry.name.startswith(("torch", "nvidia", "typing_extensions", "numpy", "sympy", "mpmath"))
                and entry.suffix != ".dist-info"
            ):
                (self.site / entry.name).symlink_to(entry)
        if overlay := os.environ.pop("HIPEXT_TORCH", None):
            (self.site / "torch").unlink()
            (self.site / "torch").symlink_to(Path(overlay, "torch"))
        if installer != "uv":
            old, new = sorted(wheelhouse.glob("pip-*.whl"), key=lambda path: wheels.OLD_PIP not in path.name)
            with zipfile.ZipFile(old if installer == "old pip" else new) as archive:
                archive.extractall(self.site)

    def install(self, *words, **options):
        uv = self.installer == "uv"
        command = ["uv", "pip"] if uv else [self.python, "-m", "pip"]
        active = {"VIRTUAL_ENV": self.folder, "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}"} if uv else {}
        result = run(*command, "install", "--verbose", "--no-deps", *self.links, *words, **active, **options)
        return result.stdout + result.stderr

    def ask(self, expression):
        code = f"import importlib.metadata as metadata, twins; print({expression})"
        return run(self.python, "-c", code, cwd=self.folder).stdout.strip()


@pytest.fixture(params=["old pip", "pip", "uv"])
def user(request, tmp_path, wheelhouse, cpu, monkeypatch):
    monkeypatch.setenv("PIP_NO_COMPILE", "0")  # pip reads this backwards: 0 skips the byte-compiling.
    return Environment(tmp_path / "user", wheelhouse, request.param)


def test_a_source_tree(project, user):
    log = user.install(project.fixture("twins").root)
    assert f"torch 2.14.1+cu130 in {user.site}/torch (" in log
    label = "" if user.installer == "uv" else "+cpu.torch2.14"
    assert user.ask("twins.answer(), metadata.version('twins')") == f"42 1.0{label}"


@pytest.mark.wide("old pip")
def test_an_sdist_from_an_index(project, user, tmp_path, wheelhouse):
    folder = tmp_path / "index/twins"
    name = project.fixture("twins").hook("build_sdist", folder).value
    (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{name}">{name}</a>')
    user.links = ["--index-url", folder.parent.as_uri(), "--find-links", wheelhouse]
    user.install("twins", PIP_NO_INDEX="0")
    assert user.ask("twins.answer(), metadata.version('twins')") == "42 1.0"


@pytest.mark.wide("old pip")
def test_a_git_url_with_a_version_from_the_tags(project, user):
    project.fixture("twins").edit("pyproject.toml", '["hipext"]', '["hipext", "setuptools-scm"]')
    project.edit("pyproject.toml", 'version = "1.0"', 'dynamic = ["version"]\n[tool.setuptools_scm]')
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "--message=first"], ["tag", "v2.5"]):
        run("git", *identity, *words, cwd=project.root)
    user.install(f"twins @ git+file://localhost{project.root}@v2.5", UV_OFFLINE="0")
    assert user.ask("twins.answer(), metadata.version('twins')").partition("+")[0] == "42 2.5"


@pytest.mark.wide("old pip")
def test_an_editable_install(project, user):
    user.install("--editable", project.fixture("twins").root)
    project.write({"twins/late.py": "value = 7"})
    assert user.ask("twins.answer(), __import__('twins.late').late.value, twins._hipext.backend") == "42 7 cpu"
    assert not list(project.root.glob("*.egg-info"))


def test_a_strict_editable_install_and_a_changed_header(project, cpu, tmp_path, wheelhouse):
    user = Environment(tmp_path / "user", wheelhouse)
    for answer in ("42", "43"):
        project.fixture("twins").edit("csrc/answer.h", "42", answer)
        user.install("--editable", project.root, "--config-settings", "editable-mode=strict")
        assert user.ask("twins.answer(), list(twins._hipext.skipped)") == f"{answer} ['_nvidia']"


def test_an_editable_install_keeps_no_password(project, cpu, tmp_path, wheelhouse):
    user = Environment(tmp_path / "user", wheelhouse)
    user.install("--editable", project.fixture("twins").root, HIPEXT_PREBUILT_URLS="http://me:SECRET@127.0.0.1:1/x")
    [check] = user.folder.rglob("__editable___twins_hipext.py")
    assert "hipext rebuild" in check.read_text() and "SECRET" not in check.read_text()


def test_uv_sync_twice(project, cpu, wheelhouse):
    user = Environment(project.fixture("twins").root / ".venv", wheelhouse)
    # The folder of uv itself, which may lie in an environment with a torch, is left off the path.
    sync = [shutil.which("uv"), "sync", *user.links]
    assert "+ twins==1.0" in run(*sync, cwd=project.root, PATH="/usr/bin:/bin").stderr
    again = run(*sync, cwd=project.root, PATH="/usr/bin:/bin").stderr
    assert "Checked 1 package" in again or "Audited 1 package" in again
    assert user.ask("twins.answer()") == "42"


def test_a_copy_that_uv_would_not_rebuild_says_when_it_is_out_of_date(project, cpu, wheelhouse):
    project.fixture("twins").edit("pyproject.toml", "cache-keys", "# cache-keys")
    user = Environment(project.root / ".venv", wheelhouse)

    def sync(*words):
        run(shutil.which("uv"), "sync", "--no-editable", *user.links, *words, cwd=project.root, PATH="/usr/bin:/bin")
        return run(user.python, "-c", "import twins", cwd=user.folder).stderr

    assert sync() == ""
    project.edit("csrc/answer.cpp", "#include", "// Edited\n#include")
    warning, _, cure = sync().partition("Run: uv sync ")
    assert "twins._C is out of date: csrc/answer.cpp changed" in warning
    assert sync(*cure.splitlines()[0].split()) == ""


@pytest.mark.parametrize(
    ("command", "name"),
    [(["-m", "build", "--installer=uv"], "1.0+cpu.torch2.14"), (["-m", "uv", "build"], "1.0-0cputorch2.14")],
)
def test_a_wheel_by_way_of_the_sdist(project, cpu, wheelhouse, command, name):
    run(sys.executable, *command, cwd=project.fixture("twins").root, UV_FIND_LINKS=wheelhouse)
    assert (project.root / "dist/twins-1.0.tar.gz").exists()
    assert len(list(project.root.glob(f"dist/twins-{name}-cp3*.whl"))) == 1


def test_a_rocm_torch_gives_a_rocm_wheel(project, rocm, tmp_path, wheelhouse):
    user = Environment(tmp_path / "user", wheelhouse, "pip")
    user.install(project.fixture("twins").root, "--config-settings", "archs=gfx942,gfx1100")
    assert (
        user.ask("metadata.version('twins'), twins._hipext.built")
        == f"1.0+{rocm.label}.torch2.14 {{'_C': ['gfx942', 'gfx1100']}}"
    )


def test_the_example_builds_from_nvidias_wheels(project, tmp_path, wheelhouse):
    user = Environment(tmp_path / "user", wheelhouse, "pip")
    project.copy_of(REPOSITORY / "example_pkg")
    log = user.install(
        "--find-links",
        need(cuda_rig.wheelhouse),
        project.root,
        CUDA_HOME=tmp_path / "absent",
        TORCH_CUDA_ARCH_LIST="7.5",
    )
    assert "nvidia/cu13 (NVIDIA's wheels)" in log
    assert "built for cuda: {'_C': ['7.5']}" in run(user.python, "-m", "swiglu", cwd=tmp_path).stdout


def test_a_setup_py_that_imports_torch(project, tmp_path, wheelhouse):
    project.fixture("twins").write({"setup.py": "import torch"})
    log = Environment(tmp_path / "user", wheelhouse).install(project.root, fails=True)
    assert "hipext: error: setup.py imports torch" in log


def test_no_torch_gives_one_message(project, tmp_path, wheelhouse):
    user = Environment(tmp_path / "user", wheelhouse, "pip")
    (user.site / "torch").unlink()
    log = user.install(project.fixture("twins").root, fails=True)
    assert "hipext: error: found no torch to build for." in log
    assert "Traceback" not in log
