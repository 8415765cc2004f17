"""Entries by themselves, with no compiler."""

import errno
import fcntl
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hipext._cache import entries, made, opened, prune_cache, remembered
from tests.support import Project

pytestmark = pytest.mark.filterwarnings("ignore:flock not supported")
MB = 2**20
DIGEST = "0123456789abcdef01234567"
THEIRS = [
    *("README.md", ".git/HEAD", "lock", "build.log", "downloads", "jit/notes.txt", "torch/model.pt"),
    *(f"{DIGEST}/.used", f"include-{DIGEST}/lock", "cpu-0123456789ab/.gitignore", ".removed-1/.used", ".1.part"),
]


def filling(size=1):
    return lambda folder: (folder / "data").write_bytes(bytes(size))


def make(kind, size=1):
    with made(kind, "key", filling(size)) as folder:
        return folder


def everything(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def an_hour_passes(folder):
    for path in folder.rglob("*"):
        os.utime(path, (path.stat().st_mtime - 3600,) * 2, follow_symlinks=False)


def test_an_entry_is_filled_once_and_its_key_is_not_stored(cache):
    found = []

    def fill(folder):
        found.append(list(folder.iterdir()))
        filling()(folder)

    for _ in range(2):
        with made("wheels", {"index": "https://me:secret@host"}, fill) as folder:
            assert os.listdir(folder) == ["data"]
    assert found == [[]]
    assert "secret" not in repr(everything(cache))
    with made("wheels", {"index": "another"}, fill) as other:
        assert other != folder


def test_a_failed_fill_leaves_nothing(cache):
    def fill(folder):
        filling()(folder)
        raise FileNotFoundError("pip")

    with pytest.raises(FileNotFoundError, match="pip"), made("wheels", "key", fill):
        pass
    assert not everything(cache)


def test_the_loser_of_a_race_gets_the_winners_entry(cache):
    with made("wheels", "key", lambda folder: (filling(1)(folder), make("wheels", 2))) as folder:
        assert (folder / "data").stat().st_size == 2
    assert len(os.listdir(cache)) == 1


@pytest.mark.parametrize("how", ["folder", "link"])
def test_only_entries_are_counted_and_removed(cache, cli, tmp_path, monkeypatch, how):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(cache.parent))
    scratch = Project(cache if how == "folder" else tmp_path / "scratch").write(dict.fromkeys(THEIRS, bytes(MB))).root
    if how == "link":
        cache.parent.mkdir()
        cache.symlink_to(scratch)
    (scratch / "empty").mkdir()
    first = make("first").parent
    shutil.copytree(first, scratch / "backup")
    (scratch / f"link-{DIGEST}").symlink_to("backup")
    prune_cache(MB)
    assert first.exists()
    prune_cache(0)
    before = everything(scratch)
    assert not first.exists() and all((scratch / name).exists() for name in [*THEIRS, "empty", "backup"])

    with opened("downloads", None) as folder:
        filling(MB)(folder)
        (folder / "link").symlink_to(scratch / "jit")
    report = cli("clean")
    assert everything(scratch) == before
    assert MB <= report["freed"] < 2 * MB and report["in_use"] == []


def test_clean_finds_the_builds_within_torchs_folders(cache, cli, monkeypatch):
    monkeypatch.delenv("TORCH_EXTENSIONS_DIR", raising=False)
    (theirs := cache.with_name("torch_extensions") / "py311_cu130/plugin").mkdir(parents=True)
    (theirs / "plugin.so").touch()
    with entries.entry(theirs / "hipext", "jit-work", 1, filling(MB)) as folder:
        pass
    assert cli("clean")["freed"] >= MB and not folder.exists() and (theirs / "plugin.so").exists()


@pytest.mark.parametrize("holder", [lambda: made("kind", 1, filling()), lambda: opened("kind", 1)])
def test_an_entry_stays_until_its_last_user_is_done(cache, cli, holder):
    with holder() as folder:
        with holder() as same:
            assert same == folder
        prune_cache(0)
        assert cli("clean")["in_use"] == [str(folder.parent)] and folder.is_dir()
    assert cli("clean")["in_use"] == [] and not everything(cache)


def test_the_limit_covers_all_kinds_and_the_least_used_go_first(cache):
    folders = []
    for kind in ("compilers", "requirements", "headers"):
        folders.append(make(kind, MB))
        an_hour_passes(cache)
    make("compilers")
    with opened("downloads", None) as folder:
        filling(MB)(folder)
    folders += [folder, make("too-large", 3 * MB)]
    prune_cache(2 * MB + 1000)
    assert [folder.exists() for folder in folders] == [True, False, False, True, False]


@pytest.mark.parametrize("event", ["os.utime", "fill", "os.rename", "shutil.rmtree", "os.rmdir"])
@pytest.mark.parametrize("action", ["make()", "prune_cache(0)"])
def test_what_a_killed_process_leaves_is_whole_or_is_removed(cache, event, action):
    if action != "make()":
        make("kind")
    code = f"""
import os, sys
from hipext._cache import made, prune_cache
def make():
    with made("kind", "key", lambda folder: (sys.audit("fill"), (folder / "data").write_bytes(bytes(1)))):
        pass
sys.addaudithook(lambda event, _: event == {event!r} and os.kill(os.getpid(), 9))
{action}
make()
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    folder = make("kind")
    assert (folder / "data").read_bytes() == bytes(1)
    prune_cache(MB)
    assert list(cache.iterdir()) == [folder.parent]


def test_entries_are_whole_while_others_prune(cache):
    def work(index):
        for _ in range(60):
            if index % 2:
                prune_cache(0)
                continue
            with made("kind", "key", filling()) as folder:
                prune_cache(0)
                assert os.listdir(folder) == ["data"]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    prune_cache(0)
    assert not everything(cache)


def test_a_folder_that_lost_its_files_is_not_taken_for_the_entry(cache, cli):
    emptied = make("requirements")
    for path in filter(Path.is_file, everything(cache)):
        path.unlink()
    (emptied / "theirs").touch()
    assert os.listdir(make("requirements")) == ["data"]
    cli("clean")
    assert list(filter(Path.is_file, everything(cache))) == [emptied / "theirs"]


@pytest.fixture
def no_locks(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("where", ["no_locks", "another machine"])
def test_where_no_lock_can_tell_pruning_spares_what_was_just_used(cache, request, monkeypatch, where):
    if where == "no_locks":
        request.getfixturevalue(where)
    else:
        monkeypatch.setattr(entries, "boot_id", lambda: b"another")
    folder = make("kind")
    prune_cache(0)
    assert folder.exists()
    an_hour_passes(cache)
    prune_cache(0)
    assert not everything(cache)


def test_without_locks_an_entry_that_is_cleaned_while_it_is_filled_is_filled_again(cache, cli, no_locks):
    interruptions = [lambda: cli("clean")]

    def fill(folder):
        (folder / "first").touch()
        if interruptions:
            interruptions.pop()()
        (folder / "second").mkdir(parents=True)

    with made("kind", "key", fill) as folder:
        assert sorted(os.listdir(folder)) == ["first", "second"]


def test_without_locks_a_running_build_still_keeps_the_entry_that_it_lies_in(cache, cli, no_locks):
    with opened("builds", "key") as base, entries.entry(base, "cpu", "key") as folder, entries.turn(folder):
        assert cli("clean")["in_use"] == [str(base.parent)]
    assert cli("clean")["in_use"] == [] and not everything(cache)


def test_a_damaged_answer_is_computed_again(cache):
    assert remembered("topic", "key", lambda: [1]) == remembered("topic", "key", lambda: [2]) == [1]
    for path in filter(Path.is_file, everything(cache)):
        path.write_text(path.read_text().replace("[1]", "[7]"))
    assert remembered("topic", "key", lambda: [3]) == [3]
