"""Finished JIT builds. This is all that a warm call runs, so it imports little and starts no process."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from hipext import __version__
from hipext._cache import cache_folder
from hipext._cache.entries import entry, entry_path, holding
from hipext._errors import HipextError
from hipext._system.files import digest_of, hash_file, load_checked, save_checked, stamp_of, write_if_changed
from hipext._system.fingerprints import Fingerprint, fingerprint_of
from hipext._variables import BINARY_VARIABLES, FLAG_VARIABLES, SEARCH_PATH_VARIABLES, TARGET_VARIABLES

Product = Literal["module", "library", "program"]


def jit_folder(build_directory: str | os.PathLike[str] | None) -> Path:
    """hipext's own, also inside a folder that torch's builder uses."""
    chosen = build_directory or os.environ.get("HIPEXT_BUILD_DIR") or os.environ.get("TORCH_EXTENSIONS_DIR")
    if chosen:
        return Path(os.path.abspath(os.path.expanduser(chosen))) / "hipext"
    return cache_folder()


def folder_for(name: str, build_directory: str | os.PathLike[str] | None) -> Path:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise HipextError(f"the name of an extension must be a C identifier, not {name!r}.")
    return jit_folder(build_directory)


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
    product: Product
    folder: Path
    """Where its entries are kept."""
    is_for_torch: bool = False
    """Whether the caller meant torch's `load`, under `hipext run`."""

    @property
    def root(self) -> Path:
        return Path(os.path.commonpath([os.path.dirname(source) for source in self.sources]))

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
    def key(self) -> str:
        """Of everything but the contents of files, which the call's record lists."""
        import torch

        variables = [os.environ.get(name, "") for name in BINARY_VARIABLES]
        if any(map(os.environ.get, (*FLAG_VARIABLES, *SEARCH_PATH_VARIABLES, "LDFLAGS"))):
            variables.append(os.getcwd())  # They may hold relative paths.
        compilers = [os.environ.get(name, "").strip().partition(" ")[0] for name in ("CXX", "CC")]
        names = ("c++", "cc", "hipcc" if torch.version.hip else "nvcc", *filter(None, compilers))
        programs = [shutil.which(name) for name in names]
        identity = [
            torch.__file__,
            torch.version.__version__,
            torch.version.git_version,
            _stamp(torch.version.__file__),
        ]
        own = [__version__, _stamp(__file__)]
        return digest_of(own, asdict(self), self.gpus, variables, programs, identity, sys.version, sys.abiflags)


@contextmanager
def inline_sources(place: Path, texts: Mapping[str, str]) -> Iterator[list[Path]]:
    """Files of these names and texts. They share a folder, since what encloses the sources counts as the project."""
    with entry(place, "jit-sources", texts) as folder:
        for name, text in texts.items():
            write_if_changed(folder / name, text.encode())
        yield [folder / name for name in texts]


def find_built(call: Call, held: ExitStack) -> Path | None:
    """The binary stays until `held` is closed."""
    folder = entry_path(call.folder, "jit-call", call.key)
    if not held.enter_context(holding(folder)) or not (record := load_checked(folder / "record")):
        return None
    binary, known = record
    if not held.enter_context(holding(Path(binary).parent)):
        return None
    current = {}
    for path, (digest, stamp) in known.items():
        current[path] = list(fingerprint := fingerprint_of(path, Fingerprint(digest, stamp)))
        if fingerprint.digest != digest:
            return None
    if current != known:  # The same contents with other times: the next call need not read them again.
        with suppress(OSError):
            save_checked(folder / "record", [binary, current])
    return Path(binary)


def publish(call: Call, built: Path, read: Mapping[str, Fingerprint], held: ExitStack) -> Path:
    """Named by its contents, so whichever machine or process wins a race leaves the same file."""
    digest = hash_file(built)
    path = held.enter_context(entry(call.folder, "jit-binary", [built.name, digest])) / built.name
    if not path.is_file() or hash_file(path) != digest:
        built.replace(path)
    folder = held.enter_context(entry(call.folder, "jit-call", call.key))
    save_checked(folder / "record", [str(path), {**read, str(path): fingerprint_of(str(path))}])
    return path
