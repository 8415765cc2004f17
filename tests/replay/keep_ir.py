"""In the place of a compiler cache, it makes only the IR of the files that name a recorded kernel.

Arguments: a folder, which has those names in `kernels`, and the compiler's command. The object that it leaves is empty.
"""

import hashlib
import re
import subprocess
import sys
from pathlib import Path


def keep(folder, command):
    if (preprocessed := subprocess.run([*command, "-E", "-o", "-"], stdout=subprocess.PIPE)).returncode:
        return preprocessed.returncode
    if set(re.findall(rb"\w+", preprocessed.stdout)).isdisjoint((folder / "kernels").read_bytes().split()):
        return 0
    name = hashlib.sha256(repr(command).encode()).hexdigest()[:12]
    return subprocess.call([*command, "-emit-llvm", "-S", "-o", folder / f"{name}.ll"])


def main(folder, *command):
    at = command.index("-o")
    output, command = command[at + 1], [*command[:at], *command[at + 2 :]]
    is_for_a_gpu = any(word.startswith("--offload-arch=") for word in command)
    if is_for_a_gpu and (status := keep(Path(folder), [*command, "--offload-device-only"])):
        return status
    if "-MF" in command:
        Path(command[command.index("-MF") + 1]).write_text(f"{output}:\n")
    return subprocess.call(["as", "--noexecstack", "-o", output], stdin=subprocess.DEVNULL)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
