"""Runs `hipext install`, and stops it just before a chosen one of its changes below a folder.

Arguments: the folder, a file for the number of changes, JSON of each change's number with a signal's name or "error",
and the command's own words.
"""

import atexit
import errno
import json
import os
import signal
import sys
from pathlib import Path

from hipext._cli import main

root, count_file, stops, *words = sys.argv[1:]
stops, count = json.loads(stops), 0


def before(event, arguments):
    global count
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if not is_write and event not in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link", "os.chmod"):
        return
    if not any(str(argument).startswith(root) for argument in arguments):
        return
    count += 1
    if (stop := stops.get(str(count))) and stop != "error":
        os.kill(os.getpid(), getattr(signal, stop))
    elif stop:
        raise OSError(errno.EIO, os.strerror(errno.EIO))


signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background would ignore it.
atexit.register(lambda: Path(count_file).write_text(str(count)))
sys.addaudithook(before)
main(["install", *words])
