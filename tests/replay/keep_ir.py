"""In the place of a compiler cache, it makes only the IR of the files that name a recorded kernel.

Arguments: a folder, and the compiler's command. The object that it leaves is empty. The folder has those names in
`kernels`, and may have a `first.h`, which is precompiled and goes before each file.
"""

import hashlib
import re
import subprocess
import sys
from pathlib import Path

from filelock import FileLock


def _digest(words):
    return hashlib.sha256(repr(words).encode()).hexdigest()[:12]


def _precompiled(folder, flags):
    """The flags that put `first.h` before a file."""
    path = folder / f"{_digest([flag for flag in flags if not flag.startswith('-cuid=')])}.pch"
    with FileLock(folder / "first.lock"):
        if not path.exists():
            options = ["-emit-llvm", "-S", "-Xclang", "-emit-pch", "-fpch-instantiate-templates"]
            subprocess.run([*flags, *options, folder / "first.h", "-o", path], check=True)
    return ["-Xclang", "-include-pch", "-Xclang", path]


def keep(folder, flags, source):
    if (preprocessed := subprocess.run([*flags, "-E", source, "-o", "-"], stdout=subprocess.PIPE)).returncode:
        return preprocessed.returncode
    if set(re.findall(rb"\w+", preprocessed.stdout)).isdisjoint((folder / "kernels").read_bytes().split()):
        return 0
    first = _precompiled(folder, flags) if (folder / "first.h").exists() else []
    ir = folder / f"{Path(source).stem}-{_digest([Path.cwd(), source])}.ll"
    return subprocess.call([*flags, *first, "-emit-llvm", "-S", source, "-o", ir])


def main(folder, *command):
    flags, files, words = [], {}, iter(command)
    for word in words:
        if word in ("-c", "-o", "-MF"):
            files[word] = next(words)
        elif word != "-MD":
            flags.append(word)
    is_for_a_gpu = any(flag.startswith("--offload-arch=") for flag in flags)
    if is_for_a_gpu and (status := keep(Path(folder), [*flags, "--offload-device-only"], files["-c"])):
        return status
    if "-MF" in files:
        Path(files["-MF"]).write_text(f"{files['-o']}:\n")
    return subprocess.call(["as", "--noexecstack", "-o", files["-o"]], stdin=subprocess.DEVNULL)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
