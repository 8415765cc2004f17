"""What a case needs around its builds: another environment, a cache server, a memory limit."""

import os
import shutil
import site
import socket
import subprocess
import sysconfig
import time
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class UnavailableError(Exception):
    pass


def new_environment(root: Path, torch: Path) -> Path:
    """A virtual environment with its own copy of torch and NVIDIA's wheels. Returns its Python."""
    venv.create(root, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": root}))
    for folder in (torch, torch.with_name("nvidia").resolve()):
        shutil.copytree(folder, packages / folder.name, symlinks=True, copy_function=os.link)
    (packages / "tools.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n")
    return root / "bin/python"


@contextmanager
def redis(folder: Path) -> Iterator[str]:
    if not shutil.which("redis-server"):
        raise UnavailableError("redis-server is not on PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(1)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.terminate()


@contextmanager
def memory_limit(gigabytes: int) -> Iterator[list[str]]:
    """A command prefix that runs the rest in a new cgroup below this process's own. Needs cgroup v1, and root."""
    lines = Path("/proc/self/cgroup").read_text(encoding="ascii").splitlines()
    own = next((line.partition(":memory:")[2] for line in lines if ":memory:" in line), None)
    group = Path(f"/sys/fs/cgroup/memory{own}/hipext-bench")
    if own is None or not os.access(group.parent, os.W_OK):
        raise UnavailableError("no memory cgroup can be made here")
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(f"{gigabytes}G")
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        group.rmdir()
