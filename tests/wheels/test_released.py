"""The wheels and the indexes that earlier releases made still serve."""

import platform
import shutil

import pytest

from tests.conftest import TORCHES
from tests.support import Wheel, stub_torch
from tests.wheels.indexes import serving_folder
from tests.wheels.samples import RELEASED

LABELS = {"cuda": "cu130", "rocm": "rocm7.2", "cpu": "cpu"}
ARCHS = {"cuda": ["8.0"], "rocm": ["gfx942", "gfx1100"], "cpu": []}
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the released wheels are for x86-64")


def released(backend):
    return Wheel(RELEASED / f"index/kept-1.0+{LABELS[backend]}-cp310-abi3-linux_x86_64.whl")


@pytest.fixture(params=["index", "merged-index"])
def index(request):
    return RELEASED / request.param


@pytest.fixture
def take(project, index, tmp_path):
    """Builds the released project from the released index, on a machine with no compiler."""
    project.copy_of(RELEASED / "project")
    with serving_folder(index) as server:

        def call(backend, build=project.build):
            words = ["--prebuilt=only", "--prebuilt-urls", f"{server.url}/{{label}}"]
            torch = stub_torch(tmp_path / backend, **TORCHES[backend])
            return build(*words, "--torch", torch, CUDA_HOME="/absent", ROCM_HOME="/absent", CXX="absent")

        yield call


@pytest.mark.parametrize("backend", LABELS)
def test_inspect_reads_them_whole(cli, backend):
    [report] = cli("inspect", released(backend).path)["wheels"]
    assert {name: report["manifest"][name] for name in released(backend).manifest} == released(backend).manifest
    assert report["binaries"][0]["targets"].get(backend, []) == ARCHS[backend]
    assert report["name_problems"] == []


@on_x86
@pytest.mark.parametrize("backend", ["cuda", "cpu"])
def test_the_lookup_takes_them(take, index, backend):
    if index.name == "merged-index":
        stored = Wheel(*index.glob("*.whl")).read(f"_C.{LABELS[backend]}-abi3.so")
    else:
        stored = released(backend).read("_C.abi3.so")
    assert take(backend).read("_C.abi3.so") == stored


@on_x86
def test_but_not_an_older_translation(take, project):
    assert "an older hipext translated kept._C" in take("rocm", project.fail)


@on_x86
def test_and_not_after_an_edit(take, project):
    project.edit("csrc/answer.h", "42", "43")
    assert "built from other sources" in take("cuda", project.fail)


def test_the_index_is_written_again_as_it_was(cli, index, tmp_path):
    folder = shutil.copytree(index, tmp_path / "index")
    assert set(cli("index", folder)["indexes"]) - {"merged"} == set(LABELS.values())
    for page in folder.rglob("index.html"):
        assert page.read_bytes() == (index / page.relative_to(folder)).read_bytes()


@on_x86
@pytest.mark.slow
def test_they_can_be_merged(cli, tmp_path):
    merged = cli("merge", *(released(backend).path for backend in LABELS), "--out", tmp_path)["wheel"]
    [report] = cli("inspect", "--import", merged)["wheels"]
    assert (report["chosen"], report["imported"]) == ("cu130", ["kept._C"])


@on_x86
@pytest.mark.slow
def test_the_merged_wheel_imports(cli):
    [report] = cli("inspect", "--import", *(RELEASED / "merged-index").glob("*.whl"))["wheels"]
    assert [build["manifest"]["label"] for build in report["manifest"]["builds"]] == ["cpu", "cu130", "rocm7.2"]
    assert (report["chosen"], report["imported"]) == ("cu130", ["kept._C"])
