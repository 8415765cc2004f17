"""pip and uv hide the output of a build that succeeds. Its notices go around them, to the stderr of `hipext run`.

That is reached through /proc. An inherited descriptor would be closed by pip, and kept open by every daemon.
"""

import fcntl
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from hipext._errors import without_passwords
from hipext._variables import RUN_VARIABLE


def share_stderr() -> None:
    """A file that is opened again has a position of its own, so the command must append, or write over a notice."""
    with suppress(OSError):
        status = os.fstat(2)
        if stat.S_ISREG(status.st_mode) and os.lseek(2, 0, os.SEEK_CUR) == status.st_size:
            fcntl.fcntl(2, fcntl.F_SETFL, fcntl.fcntl(2, fcntl.F_GETFL) | os.O_APPEND)


def _command_process() -> Path:
    """The first of this process's ancestors to have started under `hipext run`."""
    process = Path("/proc/self")
    with suppress(OSError):
        while found := re.search(rb"^PPid:\s*(\d+)", (process / "status").read_bytes(), re.MULTILINE):
            parent = Path("/proc", found[1].decode())
            if f"\0{RUN_VARIABLE}=".encode() not in b"\0" + (parent / "environ").read_bytes():
                break
            process = parent
    return process


def show(line: str) -> None:
    stderr = _command_process() / "fd/2"
    with suppress(OSError):
        if not os.path.samestat(stderr.stat(), os.fstat(2)):
            # Opening a pipe that has lost its reader would wait for ever.
            with open(os.open(stderr, os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK), "wb") as stream:
                os.set_blocking(stream.fileno(), True)
                stream.write(os.fsencode(without_passwords(line)) + b"\n")
