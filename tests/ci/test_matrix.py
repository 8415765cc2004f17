"""`hipext ci`: which builds and jobs it writes."""

import os
from datetime import date, timedelta

import pytest
import yaml

from hipext._cli import ci, main
from hipext._wheels.published import CHECKED
from tests.rig import release_tools
from tests.support import REPOSITORY, Project, extension, need, run

URL = "git+https://localhost/hipext@v1"
STABLE = 'stable-abi = "2.10"\n'
ABI3 = 'abi3 = "3.10"\n'


def workflow(project):
    return yaml.safe_load((project.root / ".github/workflows/wheels.yml").read_text())


@pytest.fixture
def write(project, cli):
    def call(more, *words):
        (project.root / ".github/workflows/wheels.yml").unlink(missing_ok=True)
        report = cli("ci", project.configure(extension(more=more)).root, "--hipext-url", URL, *words)
        report["builds"] = [f"{one['backend']} {one['torch']} {one['python']}" for one in report.get("matrix", [])]
        return report

    return call


def test_only_what_the_project_accepts(project, cli):
    project.configure('rocm.version = ">=7"\n' + extension())
    project.edit("pyproject.toml", "[project]", '[project]\nrequires-python = ">=3.13"')
    matrix = cli("ci", project.root, "--torch", "2.13,2.14", "--rocm=6.4", "--rocm=7.2", "--hipext-url", URL)["matrix"]
    assert {(one["backend"], one["torch"], one["python"]) for one in matrix} == {
        (backend, torch, python)
        for backend in ("cu130", "rocm7.2")
        for torch in ("2.13", "2.14")
        for python in ("3.13", "3.14")
    }
    assert workflow(project)["jobs"]["wheel"]["strategy"]["matrix"]["include"] == matrix
    assert "already exists" in cli("ci", project.root, "--hipext-url", URL)["error"]


def test_only_what_pytorch_publishes(write):
    report = write("", "--torch=2.14,2.15", "--cuda=12.6,13.4", "--rocm=7.14,10.0", "--python=3.10,3.15")
    assert report["builds"] == ["cu126 2.14 3.10", "cu134 2.15 3.15", "rocm7.14 2.14 3.10", "rocm10.0 2.15 3.15"]
    assert [one["image"] for one in report["matrix"]] == ["cuda12.6", "cuda13.4", "rocm7.14", "rocm10.0"]
    assert "PyTorch publishes no torch 2.15 for python 3.10, so that is left out." in report["notices"]


def test_each_torch_has_its_own_toolkit_and_oldest_python(write):
    assert write(ABI3, "--torch=2.14,2.15")["builds"] == [
        *("cu130 2.14 3.10", "cu132 2.15 3.11"),
        *("rocm7.2 2.14 3.10", "rocm10.0 2.15 3.11"),
    ]


def test_a_toolkit_alone_finds_its_torches(write):
    assert write(ABI3 + 'backends = ["cuda"]', "--cuda=12.9")["builds"] == ["cu129 2.8 3.10"]


def test_the_stable_abis_collapse_it(write, project, cli, tmp_path):
    assert write(STABLE + ABI3, "--torch=2.13,2.14,2.15")["builds"] == ["cu130 2.14 3.10", "rocm7.2 2.14 3.10"]
    assert write(STABLE, "--torch=2.14,2.15", "--python=3.14,3.15", "--rocm=10.0")["builds"] == [
        *("cu130 2.14 3.14", "cu132 2.15 3.15"),
        *("rocm10.0 2.15 3.14", "rocm10.0 2.15 3.15"),
    ]
    cli("init", tmp_path / "new", "--hipext-url", URL)
    report = cli("ci", tmp_path / "new", "--torch", "2.13 2.14")
    assert [one["backend"] for one in report["matrix"]] == ["cu130", "rocm7.2", "cpu"]
    assert (workflow(Project(tmp_path / "new"))["env"]["REQUIREMENTS"], report["notices"]) == (f"hipext @ {URL}", [])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--torch=2.15", "--cuda=12.6"], "torch 2.15: cuda 13.2, 13.4; Python 3.11,"),
        (["--torch=2.15", "--python=3.10"], "PyTorch publishes no cuda build"),
        (["--torch=2.99"], "pass --unchecked"),
        (["--torch=2.14,2.15", "--cuda=13.0", "--merge"], "the merged wheel for Python 3.15 would lack cuda"),
        (["--publish=conda"], "--publish takes any of github, pypi, pages"),
        (["--python=3"], "--python takes versions such as"),
        (["--unchecked", "--python", ",".join(f"3.{minor}" for minor in range(10, 60))], "at most 256"),
    ],
)
def test_refusals(write, project, words, cause):
    assert cause in write("", *words)["error"]
    assert not (project.root / ".github").exists()


def test_a_release_that_is_newer_than_hipext(write):
    report = write("", "--unchecked", "--torch=2.99", "--cuda=14.1", "--rocm=11.0", "--python=3.20")
    assert report["builds"] == ["cu141 2.99 3.20", "rocm11.0 2.99 3.20"]


def test_it_says_how_old_its_knowledge_is(project, monkeypatch, capsys):
    class Later(date):
        @classmethod
        def today(cls):
            return CHECKED + timedelta(days=200)

    monkeypatch.setattr(ci, "date", Later)
    with pytest.raises(SystemExit):
        main(["ci", str(project.configure(extension()).root), "--hipext-url", URL])
    said = capsys.readouterr()
    assert f"is from {CHECKED}, 200 days ago" in said.out
    assert f"as of {CHECKED}" in (project.root / ".github/workflows/wheels.yml").read_text()
    assert "whoever builds it will ask for `hipext`" in said.err


def test_a_projects_path_stays_text(project, cli):
    project.write({".git/HEAD": ""})
    odd = Project(project.root / 'a: "b" #c @CHECKED@').configure(extension())
    cli("ci", odd.root, "--hipext-url", URL)
    assert workflow(project)["env"]["PROJECT"] == odd.root.name
    evaluated = Project(project.root / "${{ x }}").configure(extension())
    assert "would evaluate" in cli("ci", evaluated.root, "--hipext-url", URL)["error"]


@pytest.mark.parametrize(
    ("words", "jobs"),
    [
        ([], ["wheel", "github"]),
        (["--merge"], ["wheel", "merge", "github"]),
        (["--publish=PyPI"], ["wheel", "merge", "pypi"]),
        (["--publish=pages"], ["wheel", "github", "pages"]),
        (["--publish=pypi,pages", "--publish=github"], ["wheel", "merge", "github", "pypi", "pages"]),
    ],
)
@pytest.mark.slow
def test_actionlint_and_shellcheck_accept_each_route(write, project, words, jobs):
    write("", *words)
    assert list(workflow(project)["jobs"]) == jobs
    path = f"{need(release_tools.programs)}:{os.environ['PATH']}"
    assert run("actionlint", project.root / ".github/workflows/wheels.yml", PATH=path).stdout == ""


@pytest.mark.slow
def test_actionlint_accepts_the_repositorys_own_workflow():
    path = f"{need(release_tools.programs)}:{os.environ['PATH']}"
    assert run("actionlint", REPOSITORY / ".github/workflows/ci.yml", PATH=path).stdout == ""
