"""Wherever an install is stopped, the environment and the projects hold the old state or the finished install.

`STOPPED_INSTALLS` sets how many random environments are made for each installer, and `FUZZ_SEED` which.
"""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.conftest import TORCHES
from tests.owner.owners import Owner, binary, differences, snapshot
from tests.support import Project, stub_torch

SEEDS = [f"{os.environ.get('FUZZ_SEED', '0')}-{index}" for index in range(int(os.environ.get("STOPPED_INSTALLS", 1)))]
STOPS = ["error", "SIGINT", "SIGTERM", "SIGKILL"] * 2
SHARED = ["cv/__init__.py", "cv/data/table.bin", "space/common.py", "tests/__init__.py"]
DRIVER = Path(__file__).with_name("stopping.py")


class Scene:
    def __init__(self, root, installer, seed):
        self.root, self.random = root, random.Random(seed)
        root.mkdir()
        self.owner = Owner(root / "env", installer, stub_torch(root.parent / "stub", **TORCHES["rocm"]))
        self.words, self.own_texts, self.versions = ["--no-index", "--find-links", "links"], [], {}
        self.build_output = root / "sources/edited-1.0/files/edited/_C.so"
        for name in ("alpha", "beta", "gamma", "delta"):
            self.add_package(name, is_wanted=name == "alpha" or self.chance(0.6))
        for add in (self.add_egg_link, self.add_editable):
            if self.chance(0.6):
                add()
        self.add_own_files()

    def chance(self, share):
        return self.random.random() < share

    def some(self, items):
        return self.random.sample(items, self.random.randint(0, len(items)))

    def files_of(self, name, version):
        """`thing.d` is a file in one version and a folder in another."""
        own = [f"{name}/a.py", f"{name}/deep/er/b.py", f"space/{name}/__init__.py", f"{name} notes/é.txt"]
        own.append(self.random.choice([f"{name}/thing.d", f"{name}/thing.d/inner.txt"]))
        return dict.fromkeys([f"{name}/__init__.py", *self.some(own + SHARED)], f"# {name} {version}\n")

    def add_package(self, name, is_wanted):
        if self.chance(0.7):
            self.owner.has(name, "1.0", self.files_of(name, "1.0") | {f"../../../bin/{name}": "old"})
        if not is_wanted:
            return
        files, self.versions[name] = self.files_of(name, "2.0"), "2.0"
        if self.chance(0.3):
            self.words.append(self.owner.source(name, "2.0", files))
            return
        scripts = {f"{name}-2.0.data/scripts/{name}": "#!python\n"} if self.chance(0.5) else {}
        wheel = self.owner.publish(name, "2.0", files | scripts)
        self.words.append(self.random.choice([wheel, f"{name}>1"]))

    def add_egg_link(self):
        info = {"developed.egg-info/PKG-INFO": "Metadata-Version: 1.1\nName: developed\nVersion: 0.1\n"}
        info["developed.egg-info/SOURCES.txt"] = "developed.py\n"
        project = Project(self.root / "developed").write(info | {"developed.py": self.own_text()}).root
        Project(self.owner.site).write({"developed.egg-link": f"{project}\n.", "easy-install.pth": f"{project}\n/a\n"})
        self.words.append(self.owner.publish("developed", "2.0"))
        self.versions["developed"] = "2.0"

    def add_editable(self):
        files = {"edited/__init__.py": self.own_text(), "edited/_C.so": binary()}
        project = self.owner.source("edited", files=files, on_build="shutil.copy('new.bin', 'files/edited/_C.so')")
        (project / "new.bin").write_bytes(binary(more="int newer;"))
        self.owner.has("edited", "0.9", {"edited.pth": f"{project / 'files'}\n"})
        self.words += ["-e", project]
        self.versions["edited"] = "1.0"

    def own_text(self):
        self.own_texts.append(f"# The user's own, number {len(self.own_texts)}\n")
        return self.own_texts[-1]

    def add_own_files(self):
        for name in self.some(["mine.pth", "../../../bin/mine", "alpha/a.py", "beta/deep/mine.py", "space/mine.py"]):
            if not (self.owner.site / name).exists():
                Project(self.owner.site).write({name: self.own_text()})

    def state(self):
        """Without uv's notes of when it got each package."""
        files = {path: one for path, one in snapshot(self.root).items() if not path.name.startswith("uv_")}
        for path in (path for path in files if path.name == "RECORD"):
            files[path] = [line for line in path.read_text().splitlines() if "/uv_" not in line]
        # uv installs in parallel, so of two new packages with the same file either may win.
        for path in (self.owner.site / name for name in SHARED):
            if path in files and files[path][1].endswith(b" 2.0\n"):
                files[path] = "of a new package"
        return files

    def install(self, stops, after=None, signal_name=""):
        """Stopped at those changes, or after so many seconds."""
        command = [self.owner.python, DRIVER, self.root, self.root.parent / "count", json.dumps(stops), *self.words]
        with subprocess.Popen(command, cwd=self.root, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
            with suppress(subprocess.TimeoutExpired):
                return run.communicate(timeout=after)[1], run.returncode
            os.killpg(run.pid, getattr(signal, signal_name))
            return run.communicate()[1], run.returncode


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.wide("pip")
def test_all_or_nothing(seed, installer, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPEXT_ARCHS", "gfx942")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    scene = Scene(tmp_path / "scene", installer, f"{seed}-{installer}")
    shutil.copytree(scene.root, tmp_path / "start", symlinks=True)
    old, started = scene.state(), time.monotonic()
    said, status = scene.install({})
    assert status == 0, said
    finished, seconds, changes = scene.state(), time.monotonic() - started, int((tmp_path / "count").read_text())
    ask = f"from importlib.metadata import version; print({{name: version(name) for name in {list(scene.versions)}}})"
    assert scene.owner.ask(ask) == str(scene.versions)
    assert {text.encode() for text in scene.own_texts} <= {one[1] for one in finished.values() if type(one) is tuple}

    for stop in STOPS:
        shutil.rmtree(scene.root)
        shutil.copytree(tmp_path / "start", scene.root, symlinks=True)
        stops, after = {(first := scene.random.randint(1, changes)): stop}, None
        if scene.chance(0.5):  # A second Ctrl-C, or worse, while it cleans up.
            stops[first + scene.random.randint(1, 10)] = scene.random.choice(["SIGINT", "SIGKILL"])
        if stop != "error" and scene.chance(0.25):
            stops, after = {}, seconds * scene.random.random()
        said, status = scene.install(stops, after, stop)
        if is_killed := status == -signal.SIGKILL:
            scene.owner.install("absent", fails=True)
            for copy in scene.build_output.parent.glob(".*.part"):  # The old binary, on its way back.
                assert old[scene.build_output][1].startswith(copy.read_bytes())
                copy.unlink()
        now = scene.state()
        is_left = is_killed or "the old one cannot be put back" in said
        if is_left and scene.build_output in now and now[scene.build_output] == finished[scene.build_output]:
            # Its own builder wrote it, and the stop came before the old one was back.
            now = now if now == finished else now | {scene.build_output: old[scene.build_output]}
        is_finished = status == 0 or "is complete" in said or (now == finished and "as it was" not in said)
        assert differences(now, finished if is_finished else old) == {}, (stop, stops, after, said)


@pytest.fixture
def killed(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPEXT_ARCHS", "gfx942")
    scene = Scene(tmp_path / "scene", "uv", "edited")
    shutil.copytree(scene.root, tmp_path / "start", symlinks=True)
    scene.install({})
    for change in range(int((tmp_path / "count").read_text()), 0, -1):  # Back to the last at which it is unfinished.
        shutil.rmtree(scene.root)
        shutil.copytree(tmp_path / "start", scene.root, symlinks=True)
        scene.install({change: "SIGKILL"})
        if (scene.owner.site / ".hipext-install/record.json").exists():
            break
    return scene


@pytest.mark.slow
def test_a_file_that_was_edited_after_a_kill_stays_and_is_named(killed):
    (written := killed.owner.site / "alpha/__init__.py").write_text("mine")
    assert f"stay as they are: {written}" in killed.owner.install("absent", fails=True).stderr
    assert written.read_text() == "mine"


@pytest.mark.slow
def test_an_unrelated_install_after_a_kill_keeps_none_of_it(killed, tmp_path):
    owner = killed.owner
    owner.own_installer("install", "--no-index", owner.publish("unrelated", "1.0"))
    assert "has been undone" in owner.install("absent", fails=True).stderr
    sites = owner.site, tmp_path / "start" / owner.site.relative_to(killed.root)
    now, before = ({info.name for info in site.glob("*.dist-info")} for site in sites)
    assert now == before | {"unrelated-1.0.dist-info"}


@pytest.mark.slow
def test_what_the_user_installs_after_a_kill_stays_whole(killed):
    owner = killed.owner
    files = {"alpha/__init__.py": (owner.site / "alpha/__init__.py").read_text(), "alpha/third.py": ""}
    owner.own_installer("install", "--no-index", owner.publish("alpha", "3.0", files))
    assert "is unfinished" in owner.hipext("doctor", fails=True).stdout
    assert "has been undone" in owner.install("absent", fails=True).stderr
    assert [info.name for info in owner.site.glob("alpha-*")] == ["alpha-3.0.dist-info"]
    assert {name: (owner.site / name).read_text() for name in files} == files
    others = [name for name in killed.versions if name != "alpha"]
    ask = f"from importlib.metadata import version; print([version(name) for name in {others}])"
    assert others and owner.ask(ask) == str([killed.versions[name] for name in others])
