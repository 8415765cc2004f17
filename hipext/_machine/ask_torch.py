"""Run in a child process: print what torch's own builder would pass to the compilers and the linker.

Arguments: the folders to import torch from. This file imports nothing of hipext.
"""

import json
import sys
from typing import Any

import setuptools


def _ask(make_extension: Any, source: str) -> dict[str, list[str]]:
    from torch.utils.cpp_extension import BuildExtension

    flags: list[str] = []

    def record(obj: str, src: str, suffix: str, common: list[str], own: list[str], preprocessor: list[str]) -> None:
        flags.extend(own)

    class Recorder(BuildExtension):  # type: ignore[misc]
        def build_extensions(self) -> None:
            self.compiler._compile = record  # torch wraps this method, and hands it the finished flags.
            super().build_extensions()

        def build_extension(self, extension: Any) -> None:
            self.compiler._compile("", source, "", [], extension.extra_compile_args, [])

    extension = make_extension("probe", [], extra_compile_args={"cxx": [], "nvcc": []})
    command = Recorder(setuptools.Distribution({"ext_modules": [extension]}), use_ninja=False)
    command.ensure_finalized()
    command.run()
    return {
        "flags": flags,
        "include_dirs": extension.include_dirs,
        "library_dirs": extension.library_dirs,
        "libraries": extension.libraries,
    }


def main() -> None:
    sys.path[:0] = sys.argv[1:]
    import torch
    from torch.utils import cpp_extension

    answer: dict[str, Any] = {"cpu": _ask(cpp_extension.CppExtension, "probe.cpp"), "targets": ""}
    answer["folder"] = torch.__path__[0]
    if torch.version.cuda or torch.version.hip:
        answer["host"] = _ask(cpp_extension.CUDAExtension, "probe.cpp")
        answer["device"] = _ask(cpp_extension.CUDAExtension, "probe.cu")
        answer["targets"] = getattr(torch._C, "_cuda_getArchFlags", str)() or ""
    print("\n" + json.dumps(answer))


if __name__ == "__main__":
    main()
