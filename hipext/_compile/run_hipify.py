"""Run in a child process: hipify the files of a scratch folder in place, with torch's hipify and not torch.

Arguments: torch's `hipify` folder and the scratch folder. This file imports nothing of hipext.
"""

import importlib
import importlib.util
import os
import sys


def main() -> None:
    package, scratch = sys.argv[1:]
    spec = importlib.util.spec_from_file_location("hipify", os.path.join(package, "__init__.py"))
    assert spec and spec.loader
    sys.modules["hipify"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["hipify"])
    paths = [os.path.join(scratch, name) for name in os.listdir(scratch)]
    results = importlib.import_module("hipify.hipify_python").hipify(
        project_directory=scratch,
        output_directory=scratch,
        includes=(),
        extra_files=paths,
        hipify_extra_files_only=True,
        is_pytorch_extension=True,
        hip_clang_launch=True,  # clang reads `<<<>>>`, and rewriting launches would move lines.
        show_progress=False,
    )
    for path in paths:
        os.replace(results[path].hipified_path or path, path)


if __name__ == "__main__":
    main()
