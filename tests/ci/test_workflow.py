"""The generated workflow, from a tag to users' installs."""

import json
import os
import shutil
import sys

import pytest
import trustme
import yaml

from tests.ci import github
from tests.ci.images import make_image
from tests.ci.runner import Runner
from tests.rig import release_tools
from tests.support import Wheel, need, run
from tests.wheels.indexes import User, publish, serving_folder, write_torch_indexes

PYTHON = f"3.{sys.version_info.minor}"
WHICH = "import twins; print(twins._hipext.backend, twins.answer())"


@pytest.fixture
def site(tmp_path, wheelhouse):
    """PyPI, PyTorch's indexes, and the files of GitHub's releases and Pages."""
    with serving_folder(tmp_path / "site") as server:
        server.torch = write_torch_indexes(server.folder / "whl", tmp_path / "torches")
        publish(server.folder / "simple", *wheelhouse.glob("*.whl"), *need(release_tools.wheels).glob("*.whl"))
        [hipext] = server.folder.glob("simple/hipext/*")
        shutil.move(hipext.parent, server.folder / "elsewhere")
        server.hipext = f"{server.url}/elsewhere/{hipext.name}"
        yield server


@pytest.fixture
def runner(project, site, cli, tmp_path):
    releases = f"{github.REPOSITORY}/releases/download"
    project.fixture("twins").edit("pyproject.toml", '["hipext"]', f'["hipext @ {site.hipext}"]')
    urls = f'prebuilt.urls = ["{site.url}/{releases}/v{{version}}/{{filename}}"]'
    project.edit("pyproject.toml", "[tool.hipext]", f"[tool.hipext]\n{urls}")
    versions = [f"--python={PYTHON}", "--torch=2.14", f"--rocm={site.torch['rocm'][4:]}", "--unchecked"]
    matrix = cli("ci", project.root, "--publish=github,pypi,pages", *versions)["matrix"]
    workflow = yaml.safe_load((project.root / ".github/workflows/wheels.yml").read_text())
    assert workflow["env"]["TORCH_INDEX"] == "https://download.pytorch.org/whl"
    workflow["env"]["TORCH_INDEX"] = f"{site.url}/whl"

    pypi = dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), f"{site.url}/simple")
    pypi |= {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1", "CUDA_VISIBLE_DEVICES": ""}
    for backend, entry in zip(("cuda", "rocm", "cpu"), matrix, strict=True):
        make_image(tmp_path / f"images/pytorch/manylinux2_28-builder:{entry['image']}".replace(":", "_"), backend, pypi)
    workflow["jobs"]["wheel"]["env"]["IMAGE"] = workflow["jobs"]["wheel"]["env"]["IMAGE"].replace(":", "_")

    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with github.serving_releases(site.folder / releases, authority) as api:
        gh = {"GH_HOST": api.url.removeprefix("https://"), "GH_ENTERPRISE_TOKEN": "token", "DO_NOT_TRACK": "1"}
        gh |= {"GH_NO_UPDATE_NOTIFIER": "1", "SSL_CERT_FILE": tmp_path / "ca.pem", "GITHUB_SERVER_URL": site.url}
        runner = Runner(workflow, project.root, tmp_path, site.folder, {"IMAGES": tmp_path / "images", **pypi, **gh})
        runner.releases = api.folder
        yield runner


def test_from_a_tag_to_an_install_by_every_route(runner, site, tmp_path):
    cuda, rocm, _ = runner.run("wheel")
    assert "using the prebuilt" not in runner.log
    assert runner.log.count("It was imported, with twins._C") == 3
    assert not any("rocm-sdk-device" in path for path in site.seen)
    for job in (cuda, rocm):
        statistics = run(job.temp / "tools/bin/ccache", "--print-stats", CCACHE_DIR=job.cached).stdout
        counts = {name: int(count) for name, count in map(str.split, statistics.splitlines())}
        assert counts["cache_miss"] >= 3
        assert not any(count for name, count in counts.items() if name.startswith(("unsupported", "bad")))
    [wheel] = runner.artifacts[f"wheel-cp{PYTHON.replace('.', '')}-{site.torch['rocm']}-2.14"]
    assert Wheel(wheel).manifest["extensions"][0]["archs"] == ["gfx90a", "gfx942", "gfx1100"]

    for name in ("merge", "github", "pypi"):
        runner.run(name)
    assert len(list((runner.releases / "v1.0").iterdir())) == 5
    (runner.releases / "v0.1").mkdir()
    runner.run("pages")
    assert {file.name for file in (site.folder / "pages").rglob("*") if file.is_file()} == {"index.html"}

    for backend, installer in {"cuda": "pip", "rocm": "uv"}.items():
        user, label = User(tmp_path / backend, installer), f"{site.torch[backend]}.torch2.14"
        user.take_torch(f"{site.url}/whl/{site.torch[backend]}")
        for index, words, made_as, manifest_format in [
            ("simple", [], "twins-1.0.dist-info", 2),
            ("simple", ["--extra-index-url", f"{site.url}/pages/{label}"], f"twins-1.0+{label}.dist-info", 1),
            ("pages/merged", [], "twins-1.0.dist-info", 2),
            ("simple", ["--no-binary", "twins"], "twins-1.0.dist-info", 1),  # The sdist takes the release's binaries.
        ]:
            user.install(f"{site.url}/{index}", "--force-reinstall", *words, "twins", VIRTUAL_ENV=user.folder)
            [manifest] = user.folder.glob(f"lib/*/site-packages/{made_as}/hipext.json")
            assert json.loads(manifest.read_text())["format"] == manifest_format
            assert user.python("-c", WHICH).stdout == f"{backend} 42\n"


def test_a_second_run_adds_what_is_missing_and_replaces_nothing(runner, tmp_path):
    def publish_files(names, content):
        for name in names:
            (tmp_path / name).write_text(content)
        runner.artifacts = {"wheel-all": [tmp_path / name for name in names]}
        runner.run("github")
        return {file.name: file.read_text() for file in (runner.releases / "v1.0").iterdir()}

    assert publish_files(["a+cpu.whl"], "first") == {"a+cpu.whl": "first"}
    assert publish_files(["a+cpu.whl", "cpu.whl"], "second") == {"a+cpu.whl": "first", "cpu.whl": "second"}
