"""Finished JIT builds. This is all that a warm call runs, so it imports little and starts no process."""

import hashlib
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from hipext import __version__
from hipext._errors import HipextError
from hipext._host.files import digest_of, stamp_of, write_if_changed
from hipext._variables import BINARY_VARIABLES, TARGET_VARIABLES


def folder_for(name: str, build_directory: str | os.PathLike[str] | None) -> Path:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise HipextError(f"the name of an extension must be a C identifier, not {name!r}.")
    chosen = build_directory or os.environ.get("HIPEXT_BUILD_DIR") or os.environ.get("TORCH_EXTENSIONS_DIR")
    if chosen:
        return Path(os.path.abspath(Path(chosen).expanduser())) / "hipext" / name
    from hipext._host.cache import cache_folder

    return cache_folder() / "jit" / name


def _stamp(path: str | Path) -> list[int]:
    """Without the inode's own time, so it is equal on machines that run the same image."""
    return stamp_of(path)[:2]


@dataclass(frozen=True)
class Call:
    name: str
    sources: tuple[str, ...]
    cxx_flags: tuple[str, ...]
    flags: tuple[str, ...]
    link_flags: tuple[str, ...]
    include_dirs: tuple[str, ...]
    product: Literal["module", "library", "program"]
    folder: Path

    @property
    def has_device_code(self) -> bool:
        return any(source.endswith((".cu", ".hip")) for source in self.sources)

    @cached_property
    def gpus(self) -> list[str] | None:
        """`None` where they do not matter: asking starts the GPU's runtime, after which a process cannot fork."""
        import torch

        names = ("HIPEXT_ARCHS", *TARGET_VARIABLES["rocm" if torch.version.hip else "cuda"])
        request = next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
        if not self.has_device_code or (request and "native" not in request.lower()):
            return None
        devices = range(torch.cuda.device_count()) if torch.cuda.is_available() else []
        found = map(torch.cuda.get_device_properties, devices)
        return sorted(
            {gpu.gcnArchName.split(":")[0] if torch.version.hip else f"{gpu.major}.{gpu.minor}" for gpu in found}
        )

    @cached_property
    def record(self) -> Path:
        """Named for everything but the contents of files, which the record itself lists."""
        import torch

        variables = [os.environ.get(name, "") for name in BINARY_VARIABLES]
        programs = [shutil.which(name) for name in ("c++", "hipcc" if torch.version.hip else "nvcc")]
        identity = [
            torch.__file__,
            torch.version.__version__,
            torch.version.git_version,
            _stamp(torch.version.__file__),
        ]
        key = digest_of(__version__, asdict(self), self.gpus, variables, programs, identity, sys.version, sys.abiflags)
        return self.folder / f"{key[:24]}.json"


def find_built(call: Call) -> Path | None:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        binary, stamps = json.loads(call.record.read_bytes())
        if binary in stamps and all(_stamp(path) == known for path, known in stamps.items()):
            return Path(binary)
    return None


def publish(call: Call, built: Path, read: Iterable[str], started: int) -> Path:
    """Named by its contents, so whichever machine or process wins a race leaves the same file."""
    content = built.read_bytes()
    path = call.folder / hashlib.sha256(content).hexdigest()[:24] / (call.name + ".so" * (call.product != "program"))
    write_if_changed(path, content, mode=0o755)
    stamps = {name: _stamp(name) for name in read}
    # A file that changed during the build may not be in it.
    if not any(started < known[1] <= time.time_ns() for known in stamps.values() if known):
        write_if_changed(call.record, json.dumps([str(path), {**stamps, str(path): _stamp(path)}]))
    return path
