"""A torch whose `torch/extension.h` is small, so that a test of lean or precompiled headers takes seconds."""

import os
import re
from pathlib import Path

from tests.rig import rocm_torch
from tests.support import Project, extension

HEADER = """\
#pragma once
#ifndef WIDTH
#define WIDTH 1
#endif
template <class T> constexpr T scaled(T x) { return x * WIDTH; }
inline int from_torch() { return scaled(100) + __cplusplus / 202300 * 5; }
inline const char* where() { return __FILE__; }
#ifdef __HIP__
__attribute__((host)) inline int side(int x) { return x + 11; }
__attribute__((device)) inline int side(int x) { return x + 22; }
#endif
"""
ANSWER = '#include <torch/extension.h>\nextern "C" int answer() { return from_torch(); }\n'


def use_small_torch(tmp_path, monkeypatch, *, lean=False):
    """In place of the torch of the backend's fixture. Gives the path of its `torch/extension.h`."""
    real = Path(os.environ["HIPEXT_TORCH"], "torch") if "HIPEXT_TORCH" in os.environ else rocm_torch.TORCH
    copy = Project(tmp_path / "site/torch").write({"include/torch/extension.h": HEADER})
    for entry in real.iterdir():
        if entry.name != "include":
            (copy.root / entry.name).symlink_to(entry)
    # torch is asked for its flags only once for each release. Other tests share the answer, so the real one gives it.
    primer = extension(sources=["a.cpp"], more='backends = ["cpu", "cuda", "rocm"]')
    Project(tmp_path / "primer").configure(primer, {"a.cpp": ""}).build()
    monkeypatch.setenv("HIPEXT_TORCH", str(copy.root))
    monkeypatch.setenv("HIPEXT_LEAN_HEADERS", "1" if lean else "0")
    return copy.root / "include/torch/extension.h"


def three_files(project, first=ANSWER, more=""):
    files = {"a.cpp": first, "b.cpp": "#include <torch/extension.h>\n", "c.cpp": "#include <torch/extension.h>\n"}
    return project.configure(extension(sources=["*.cpp"], more=f'backends = ["cpu"]\n{more}'), files)


def served(wheel):
    found = re.search(r"precompiled headers served (\d+) of the files; newly made: (\d+)", wheel.log)
    return (int(found[1]), int(found[2])) if found else (0, 0)
