"""What builds keep, under `hipext clean` and the size limit."""

import os
import sys

from hipext._build import checkout
from hipext._cache import opened
from tests.support import Project, extension, run

MB = 2**20


def test_the_jit_keeps_what_is_in_use_and_what_was_used_last(project, cpu, tmp_path):
    place = Project(tmp_path / "extensions").write({"py311_cu130/torchs.so": bytes(2 * MB), "hipext/README": "mine"})
    project.write({f"{index}.cpp": f"char data[1 << 20] = {{{index + 1}}};" for index in range(3)})
    code = f"""if True:
        import os, subprocess, sys, hipext, torch
        from hipext._cache.pruning import prune
        from pathlib import Path
        def load(index):
            return Path(hipext.load("ops", [f"{project.root}/{{index}}.cpp"], is_python_module=False))
        def clean():
            prune(Path({str(place.root)!r}, "hipext"), 0)
        paths = [load(0), load(1), load(0)]
        os.environ["HIPEXT_CACHE_LIMIT"] = "5MB"
        paths.append(load(2))
        assert [path.exists() for path in paths] == [True, False, True, True]

        load_library = torch.ops.load_library
        torch.ops.load_library = lambda path: (clean(), os.stat(path), load_library(path))
        assert load(0) == paths[0] and not paths[3].exists()
        assert load(1) == paths[1]

        Path("main.cpp").write_text("int main() {{ return 7; }}")
        program = hipext.load("program", "main.cpp", is_python_module=False, is_standalone=True)
        clean()
        assert subprocess.run(program).returncode == 7
    """
    run(sys.executable, "-c", code, cwd=project.root, TORCH_EXTENSIONS_DIR=place.root)
    run(sys.executable, "-m", "hipext", "clean", TORCH_EXTENSIONS_DIR=place.root, XDG_CACHE_HOME=tmp_path / "cache")
    assert sorted(path.name for path in place.root.rglob("*")) == ["README", "hipext", "py311_cu130", "torchs.so"]


def test_build_folders_are_held_to_the_limit_and_nothing_else_is_removed(project, cpu, cache, cli):
    theirs = {"build/hipext/cpu-0123456789ab/.gitignore": "*", "build/hipext/results.csv": bytes(9 * MB)}
    files = {"a.cpp": "char data[1 << 20] = {1};", **theirs}
    project.configure(extension(sources=["a.cpp"], more='backends = ["cpu"]'), files)

    def built(flag, limit):
        project.build("--cache-limit", limit, CXXFLAGS=flag)
        return set(project.root.glob("build/hipext/*/build.ninja"))

    first, second = built("-DA", "6MB"), built("-DB", "6MB")
    assert first < second
    [newest] = built("-DC", "1MB")
    assert newest not in second

    assert cli("clean", project.root)["freed"] > MB and cli("clean")["freed"]
    assert not newest.parent.exists() and not os.listdir(cache)
    assert all((project.root / name).exists() for name in theirs)


def test_a_read_only_tree_builds_in_an_entry_that_is_held(project, cache, cli, monkeypatch):
    monkeypatch.setattr(checkout, "is_writable", lambda _: False)
    base = checkout.Checkout.at(project.configure("").root).tree.build_base
    assert cli("clean")["in_use"] == [str(base.parent)] and base.is_dir()


def test_doctor_counts_only_entries(cache, cli):
    Project(cache).write({"theirs/model.pt": bytes(5 * MB)})
    with opened("downloads", None) as folder:
        (folder / "wheel").write_bytes(bytes(2 * MB))
    rows = {row["name"]: row["detail"] for row in cli("doctor", "--torch", cache / "absent")["checks"]}
    assert rows["storage"].startswith("2 MB of at most 10.0 GB")
