import shutil
import sys

import pytest

from tests.support import run


@pytest.fixture
def folder(release, project, tmp_path):
    project.fixture("twins").build("--backend=cpu", "--label-style=build-tag", "--out", tmp_path / "a <b> & c")
    shutil.copy(release.wheel.path, tmp_path / "a <b> & c")
    return tmp_path / "a <b> & c"


def test_pip_and_uv_take_each_labels_wheel_and_check_its_hash(folder, cli, tmp_path):
    assert set(cli("index", folder)["indexes"]) == {"cpu.torch2.14", "cu130.torch2.14"}
    for installer in (["pip"], ["uv", "pip"]):
        for label in ("cpu.torch2.14", "cu130.torch2.14"):
            target = tmp_path / installer[0] / label
            words = ["install", "--no-cache-dir", "--target", target, "--index-url", (folder / label).as_uri(), "twins"]
            run(sys.executable, "-m", *installer, *words, PIP_NO_INDEX="0")
            assert label in next(target.glob("*.dist-info/hipext.json")).read_text()
    with next(folder.glob("*cu130*.whl")).open("ab") as wheel:
        wheel.write(b"x")
    assert "hash" in run(sys.executable, "-m", "pip", *words, "--upgrade", fails=True, PIP_NO_INDEX="0").stderr.lower()


def test_pages_follow_the_folder_and_spare_the_users_own(folder, cli):
    cli("index", folder, "--base-url", 'https://localhost/"><script>')
    assert "<script>" not in (folder / "cpu.torch2.14/twins/index.html").read_text()
    next(folder.glob("*0cpu*.whl")).unlink()
    cli("index", folder)
    assert not list(folder.glob("cpu*/**/index.html"))
    (folder / "index.html").write_text("mine")
    assert "was not written by hipext" in cli("index", folder)["error"]
    assert (folder / "index.html").read_text() == "mine"
