import json
import os
import pty
import subprocess
import sys

import pytest

from hipext._archs.parse import parse_either
from hipext._cli import templates
from hipext._conformance import suite
from hipext._machine.facts import Host
from tests.rig import rocm_torch
from tests.support import Project, extension, hipext, run, stub_torch, torch_path


def test_plan_in_a_terminal(project, tmp_path):
    torch = stub_torch(tmp_path, "2.14.1+rocm7.2", hip="7.2.0")
    text = hipext(
        "plan", project.fixture("twins").root, "--torch", torch, "--archs", "gfx942;gfx906", ROCM_HOME=tmp_path
    ).stdout
    assert text.startswith("twins for rocm, labelled rocm7.2.torch2.14\n")
    assert "twins._C\n  targets    gfx942\n  sources    csrc/answer.cpp, csrc/kernel.cu, csrc/kernel.hip\n" in text
    assert all(
        part in text
        for part in ("skipped    it is for cuda only", "notice: twins._C: dropped gfx906", "a build would stop")
    )


def test_a_name_that_the_locale_lacks(project, tmp_path):
    project.configure(extension(sources=["*.cu"]), {"zo\u00eb.cu": ""})
    torch = stub_torch(tmp_path, cuda="13.0")
    assert (
        "zo\\xeb.cu" in hipext("plan", project.root, "--torch", torch, "--archs=8.0", PYTHONIOENCODING="ascii").stdout
    )


def test_a_refusal_is_one_message(tmp_path):
    assert hipext("plan", tmp_path, fails=True).stderr == (
        f"hipext: error: {tmp_path} has no pyproject.toml. Name a project, or make one with `hipext init`.\n"
    )


def test_families_stand_for_torchs_own_targets(project, rocm, cli):
    project.configure(f'rocm.archs = ["rdna"]\n{extension()}')
    expected = [name for name in rocm_torch.TARGETS.split() if name.startswith("gfx1")]
    assert cli("plan", project.root, "--archs", "all")["extensions"][0]["archs"] == expected


def test_progress_reaches_the_terminal_when_the_output_is_hidden(project, cpu):
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", sys.executable, "-m", "hipext", "build", project.fixture("twins").root]
    subprocess.run(command, stdin=theirs, capture_output=True, check=True, env={**os.environ, "TERM": "xterm"})
    shown = os.read(ours, 65536).decode()
    assert "hipext: [2/3]" in shown
    assert "\n" not in shown


@pytest.mark.any_rocm
def test_the_self_test_needs_a_gpu_and_says_what_did_not_run(rocm, cli, monkeypatch):
    """The tests' runtime finds no device."""
    assert "needs a GPU" in cli("doctor", "--self-test")["checks"][-1]["detail"]
    monkeypatch.setattr(Host, "gpus", parse_either("gfx1100"))
    monkeypatch.setattr(suite, "sources", lambda: [suite.PROGRAMS / "profile.cu"])
    report = cli("doctor", "--self-test")
    first, _, summary = report["checks"][-1]["detail"].splitlines()
    assert report["status"] == 1 and first.startswith("profile_branches: no values: ") and "device" in first
    assert summary.startswith("0 of 2 programs give NVIDIA's results")


def test_doctor(gpu, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HIPEXT_PREBUILT_URLS", "https://user:s3cret@localhost/simple")
    report = cli("doctor")
    checks = {check["name"]: check for check in report["checks"]}
    assert (report["status"], checks["trial"]["status"], checks["cache"]["status"]) == (0, "ok", "advice")
    assert f"for {gpu.name}" in checks["torch"]["detail"]
    assert "s3cret" not in json.dumps(report)
    text = hipext("doctor", fails=True, **{f"{gpu.name.upper()}_HOME": tmp_path}).stdout
    assert "toolkit    problem" in text
    assert "trial      skipped  see toolkit" in text


@pytest.mark.wide("cpu", "rocm")
def test_a_new_project_builds_and_passes_its_tests(backend, cli, tmp_path):
    assert cli("init", tmp_path / "Fast-Ops")["package"] == "fast_ops"
    wheel = Project(tmp_path / "Fast-Ops").build()
    assert wheel.path.name.startswith(f"fast_ops-0.1.0+{backend.label}-cp310-abi3-")
    assert (
        "2 passed"
        in run(sys.executable, "-m", "pytest", cwd=tmp_path / "Fast-Ops", PYTHONPATH=torch_path(wheel.install())).stdout
    )


def test_init_overwrites_nothing(project, cli):
    before = project.write({"README.md": "mine"}).snapshot()
    assert "README.md already exists" in cli("init", project.root)["error"]
    assert project.snapshot() == before


@pytest.mark.parametrize("name", ["3d", "class", "torch", "a$b", "json"])
def test_init_refuses_a_name_that_cannot_work(cli, tmp_path, name):
    assert "--name" in cli("init", tmp_path / name)["error"]


@pytest.mark.parametrize(
    ("record", "requirement"),
    [
        (
            {"url": "file:///src/hipext", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "git+file://localhost/src/hipext@abc",
        ),
        (
            {"url": "https://localhost/hipext-1-py3-none-any.whl", "archive_info": {}},
            "https://localhost/hipext-1-py3-none-any.whl",
        ),
        (None, None),
    ],
)
def test_hipext_is_never_asked_for_by_its_bare_name(cli, tmp_path, monkeypatch, record, requirement):
    Project(tmp_path / "hipext-1.dist-info").write(
        {"METADATA": "Name: hipext", **({"direct_url.json": json.dumps(record)} if record else {})}
    )
    monkeypatch.syspath_prepend(tmp_path)
    report = cli("init", tmp_path / "ops")
    assert (
        f'requires = ["hipext @ {requirement}"]' in (tmp_path / "ops/pyproject.toml").read_text()
        if record
        else "--hipext-url" in report["error"]
    )


def test_the_wheel_ships_templates_headers_and_types(wheelhouse):
    names = run(sys.executable, "-m", "zipfile", "--list", next(wheelhouse.glob("hipext-*"))).stdout
    shipped = [
        f"templates/{path.relative_to(templates.TEMPLATES)}"
        for path in templates.TEMPLATES.rglob("*.*")
        if "pycache" not in str(path)
    ]
    assert all(f"hipext/{name}" in names for name in [*shipped, "py.typed", "include/hipext/rocm_compat.h"])
