"""Disks that are full, read-only or damaged. Mounts of the test's own make the first two real, for root as well."""

import json
import random
import shlex
import sys
from pathlib import Path

import pytest

from tests.rig import debian
from tests.support import UNSHARE, Wheel, need, need_mounts, run

ANSWER = "import twins; print(twins.answer())"


@pytest.fixture
def with_mounts(project, tmp_path):
    """Runs a script in which `build` builds the project."""
    need_mounts(tmp_path)
    build = shlex.join([sys.executable, "-m", "hipext", "build", str(project.fixture("twins").root), "--json"])

    def call(script, **variables):
        result = run(*UNSHARE, "sh", "-ec", f'build() {{ {build} "$@"; }}\n{script}', cwd=tmp_path, **variables)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return call


@pytest.mark.parametrize("size", ["4k", "64k"])
@pytest.mark.parametrize("how", ["build --build-dir=$PWD/small", "TMPDIR=$PWD/small build", "build --out=small"])
@pytest.mark.wide("64k")
def test_a_full_disk(project, cpu, with_mounts, tmp_path, how, size):
    project.write({"twins/large.py": f"x = {random.randbytes(99_000).hex()!r}"})
    project.edit("csrc/answer.h", "constexpr", "char large[99000] = {1};\nconstexpr")
    before = project.snapshot()
    result = with_mounts(f"""
        mkdir small && mount -t tmpfs -o size={size} none small
        {how} >/dev/null && exit 1
        find small project -name '*.whl' -o -name '*.part' >left
        mount -o remount,size=50m small
        {how} >report && cp "$(grep -o '/[^"]*whl' report)" .
    """)
    assert "The disk is full" in result.stderr, result.stderr
    assert (tmp_path / "left").read_text() == ""
    assert project.snapshot() == before
    assert Wheel(next(tmp_path.glob("*.whl"))).python(ANSWER) == "42"


@pytest.mark.wide("cuda", "cpu")
def test_a_read_only_tree_and_home(project, backend, with_mounts, tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("PATH", str(need(debian.ccache).parent), prepend=":")
    monkeypatch.delenv("HIPEXT_LAUNCHER")
    script = """
        for folder in project home; do mount --bind -o ro $folder $folder; done
        build >/dev/null && exit 1
        build --out=out
    """
    result = with_mounts(script, HOME=tmp_path / "home", XDG_CACHE_HOME="", TMPDIR=tmp_path)
    assert result.stderr.startswith("hipext: error: the wheel cannot be written")
    assert Wheel(Path(json.loads(result.stdout)["wheel"])).python(ANSWER) == "42"


@pytest.mark.parametrize(
    ("backend", "content"), [("cpu", b""), ("rocm", b"\0\xffnonsense\n" * 9)], ids=["emptied", "overwritten"]
)
@pytest.mark.wide("cpu")
def test_damage_to_any_file_of_the_build_folder_or_the_cache(project, request, tmp_path, backend, content):
    request.getfixturevalue(backend)
    cache = {"XDG_CACHE_HOME": tmp_path / "cache"}
    sound = project.fixture("twins").build(**cache, SOURCE_DATE_EPOCH=0).path.read_bytes()
    [folder] = project.root.glob("build/hipext/*")
    kinds = [[*folder.glob(pattern)] for pattern in ("lib/*.so", "objects/*.o", "*.json", "staged/**/*.*")]
    everything = [path for root in (folder, tmp_path / "cache") for path in root.rglob("*") if path.is_file()]
    for paths in filter(None, [kinds[0], kinds[0] + kinds[1], *kinds[2:], everything]):
        for path in paths:
            path.write_bytes(content)
        assert project.build(**cache, SOURCE_DATE_EPOCH=0).path.read_bytes() == sound, paths
