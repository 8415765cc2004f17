"""After any sequence of edits, an incremental build gives the same bytes as a clean one.

`EDIT_SEQUENCES` sets how many sequences run on each backend, and `FUZZ_SEED` which.
"""

import os
import random
import shutil
import tempfile
from pathlib import Path

import pytest

import hipext
from hipext import _console as console
from hipext._build import build
from hipext._build.checkout import Checkout
from hipext._plan.build_request import BuildRequest
from tests.support import extension, static_library

SEEDS = [f"{os.environ.get('FUZZ_SEED', '0')}-{index}" for index in range(int(os.environ.get("EDIT_SEQUENCES", 1)))]
MAIN = """\
#include "value.h"
#include <outer.h>
#if __has_include("optional.h")
#include "optional.h"
#else
#define OPTIONAL 0
#endif
#ifndef FROM_FLAGS
#define FROM_FLAGS 0
#endif
#define NAMED "named.txt"
#include NAMED
#define SUM (VALUE + INNER + OUTER + OPTIONAL + FROM_FLAGS + BY_MACRO + FORCED + 1000)
extern "C" int foo();
extern "C" int answer() { return SUM + foo(); }
#if defined(__CUDACC__) || defined(__HIPCC__)
__global__ void kernel(int* x) { *x = SUM; }
#endif
"""
SHARED = """\
#include "value.h"
#if defined(TWIN) && __has_include("optional.h")
extern "C" int only_in_the_twin() { return VALUE; }
#endif
extern "C" int shared() { return VALUE + INNER; }
"""
HEADERS = {
    "value.h": '#include "inner.h"\n#define VALUE 1000\n',
    "inner.h": "#define INNER 1000\n",
    "optional.h": "#define OPTIONAL 1000\n",
    "named.txt": "#define BY_MACRO 1000\n",
    "outer.h": "#define OUTER 1000\n",
}


class Scene:
    """Each header always has a copy in the last folder searched. Copies in the others come and go, and hide it."""

    def __init__(self, root, suffix, seed, monkeypatch):
        self.root, self.random, self.monkeypatch = root, random.Random(seed), monkeypatch
        self.source = root / f"src/main{suffix}"
        self.folders = [root / "src", root / "first", root / "second"]
        self.last = [root.parent / "outside_a", root.parent / "outside_b"]
        for folder in self.folders + self.last:
            folder.mkdir()
        self.files = {self.source: MAIN, root / "forced.h": "#define FORCED 1000\n"}
        for name, text in HEADERS.items():
            homes = {"outer.h": self.last, "optional.h": []}.get(name, [root / "second"])
            self.files |= {folder / name: text for folder in homes}
        for path in self.files:
            self.write(path)
        self.library(root / "lib_b")
        (root / "lib_a").mkdir()
        monkeypatch.setenv("CPATH", str(self.last[0]))

    def number(self):
        return str(self.random.randrange(1000, 10_000))

    def write(self, path):
        path.write_text(self.files[path].replace("1000", self.number()))

    def library(self, folder):
        return static_library(folder / "libfoo.a", f"int foo(void) {{ return {self.number()}; }}")

    def edit_a_file(self):
        path = self.random.choice([path for path in self.files if path.exists()])
        before = path.stat().st_mtime_ns
        self.write(path)
        if (time := self.random.choice([None, before, before - 10**12])) is not None:
            os.utime(path, ns=(time, time))

    def add_or_remove_a_header(self):
        name = self.random.choice(list(HEADERS))
        path = self.random.choice(self.folders[:2]) / name
        self.files[path] = HEADERS[name]
        if path.exists():
            path.unlink()
        else:
            self.write(path)
            os.utime(path, (9, 9))

    def swap_two_folders(self):
        one, other = self.last
        one.rename(spare := one.with_name("spare"))
        other.rename(one)
        spare.rename(other)

    def move_a_header(self):
        for name in self.random.sample(list(HEADERS), len(HEADERS)):
            here, there = (folder / name for folder in self.random.sample(self.folders[:2], 2))
            if here.exists():
                self.files[there] = HEADERS[name]
                here.replace(there)
                return

    def rename_the_source(self):
        self.source = self.source.rename(self.source.with_stem(f"main{self.number()}"))
        self.files[self.source] = MAIN

    def change_a_library(self):
        folder = self.root / self.random.choice(["lib_a", "lib_b"])
        if folder.name == "lib_a" and (folder / "libfoo.a").exists():
            (folder / "libfoo.a").unlink()
        else:
            os.utime(self.library(folder), (9, 9))

    def change_a_variable(self):
        name, value = self.random.choice(
            [("CPATH", self.random.choice(self.last)), ("CPPFLAGS", f"-DFROM_FLAGS={self.random.randrange(2)}")]
        )
        self.monkeypatch.setenv(name, str(value))

    def check(self, make, steps):
        edits = [self.edit_a_file] * 3 + [self.add_or_remove_a_header] * 2 + [self.move_a_header]
        edits += [self.swap_two_folders, self.rename_the_source, self.change_a_library, self.change_a_variable]
        binaries, history, clean = {make(self.root / "build")}, [], self.root.parent / "clean"
        for _ in range(steps):
            for edit in self.random.choices(edits, k=self.random.randint(1, 2)):
                edit()
                history.append(edit.__name__)
            binaries.add(incremental := make(self.root / "build"))
            assert incremental == make(clean), history
            shutil.rmtree(clean)
        return binaries


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.wide("cuda", "rocm")
def test_a_project(project, backend, monkeypatch, seed):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    suffix = ".cpp" if backend.name == "cpu" else ".cu"
    more = f"""
        backends = ["{backend.name}"]
        include-dirs = ["first", "second"]
        flags = ["-include", "forced.h"]
        cxx-flags = ["-include", "forced.h"]
        link-flags = ["-Llib_a", "-Llib_b", "-lfoo"]
    """
    # The twin's macro makes a difference only while `optional.h` exists, so it shares its objects now and then.
    twin = extension("demo._twin", ["shared.cpp"], more + 'defines = ["TWIN"]')
    project.configure(extension(sources=[f"src/*{suffix}", "shared.cpp"], more=more) + twin, {"shared.cpp": SHARED})

    def make(build_dir):
        checkout = Checkout.at(project.root, {"build-dir": str(build_dir)})
        with tempfile.TemporaryDirectory() as out, console.quiet():
            request = BuildRequest(
                project=checkout.pyproject.project,
                settings=checkout.settings,
                host=checkout.host,
                destination=Path(out),
                files={"demo._C": "_C.so", "demo._twin": "_twin.so"},
                verbose=False,
            )
            return tuple(path.read_bytes() for path in build(request).binaries.values())

    Scene(project.root, suffix, seed, monkeypatch).check(make, steps=8 if backend.name == "cpu" else 3)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_jit(project, cpu, monkeypatch, seed):
    scene, root = Scene(project.root, ".cpp", seed, monkeypatch), project.root

    def make(build_directory):
        path = hipext.load(
            "edited",
            [scene.source],
            extra_cflags=["-include", str(root / "forced.h")],
            extra_ldflags=[f"-L{root}/lib_a", f"-L{root}/lib_b", "-lfoo"],
            extra_include_paths=[root / "first", root / "second"],
            build_directory=build_directory,
            is_python_module=False,
        )
        return Path(path).read_bytes()

    assert len(scene.check(make, steps=8)) > 1
