"""A torch installation, identified from its files and never imported."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hipext._archs.target import Release
from hipext._errors import HipextError
from hipext._system.files import stamp_of


def release_of(version: str) -> Release:
    found = re.match(r"(\d{1,9})\.(\d{1,9})", version)
    if not found:
        raise HipextError(f"'{version}' is not a version number.")
    return int(found[1]), int(found[2])


def dotted(release: Release) -> str:
    return f"{release[0]}.{release[1]}"


@dataclass(frozen=True)
class Torch:
    folder: Path
    version: str
    cuda: str | None = None
    hip: str | None = None
    rocm: str | None = None
    git_version: str = ""
    cxx11_abi: bool = True
    cxx_standard: int = 17
    search_path: tuple[str, ...] = ()
    """`sys.path` of the Python that it is installed in."""
    origin: str = ""
    """How it was found."""

    @property
    def backend(self) -> str:
        return "rocm" if self.hip else "cuda" if self.cuda else "cpu"

    @property
    def release(self) -> Release:
        return release_of(self.version)

    @property
    def base_version(self) -> str:
        """`2.12.0` for a nightly of 2.12, which is what a bound such as `>=2.12` means to include."""
        return re.split(r"[^\d.]", self.version)[0].rstrip(".")

    @property
    def toolkit_version(self) -> str | None:
        """The CUDA or ROCm release that it was built with. HIP's own number can differ from ROCm's."""
        if not self.hip:
            return self.cuda
        in_version = re.search(r"rocm(\d+\.\d+(?:\.\d+)?)", self.version)
        return self.rocm or (in_version[1] if in_version else dotted(release_of(self.hip)))

    @property
    def is_release(self) -> bool:
        """Nightly, vendor and source builds do not share a release's ABI."""
        return bool(re.fullmatch(r"\d+\.\d+\.\d+\+(cpu|cu\d+|rocm\d+(\.\d+)+)", self.version))

    @property
    def identity(self) -> list[object]:
        """Equal for two copies of one release, wherever they are installed."""
        rebuilt = [] if self.is_release else stamp_of(self.folder / "lib" / "libtorch_cpu.so")
        return [self.version, self.git_version, self.cuda, self.hip, self.cxx11_abi, rebuilt]

    @property
    def site_folders(self) -> list[Path]:
        """Where the vendors' wheels may lie beside it."""
        return list(dict.fromkeys([self.folder.parent, *map(Path, self.search_path)]))


def _constants(path: Path) -> dict[str, str]:
    try:
        statements = ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError, ValueError) as error:
        raise HipextError(f"{path} cannot be read ({error}). Reinstall torch.") from None
    values = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(value)) | ast.AnnAssign(
                ast.Name(name), _, ast.Constant(value)
            ):
                values[name] = value
    return {name: value for name, value in values.items() if value and isinstance(value, str)}


def read_torch(folder: Path, search_path: tuple[str, ...] = (), origin: str = "") -> Torch:
    values = _constants(folder / "version.py")
    if not re.match(r"\d+\.\d+", values.get("__version__", "")):
        raise HipextError(f"{folder / 'version.py'} holds no version. Reinstall torch.")
    cmake = ""
    with suppress(OSError):
        cmake = (folder / "share/cmake/Torch/TorchConfig.cmake").read_text(encoding="utf-8")
    stated = re.search(r"CXX_STANDARD (\d+)", cmake)
    usual_standard = 20 if release_of(values["__version__"]) >= (2, 13) else 17
    return Torch(
        folder=folder,
        version=values["__version__"],
        cuda=values.get("cuda"),
        hip=values.get("hip"),
        rocm=values.get("rocm"),
        git_version=values.get("git_version", ""),
        cxx11_abi="_GLIBCXX_USE_CXX11_ABI=0" not in cmake,
        cxx_standard=int(stated[1]) if stated else usual_standard,
        search_path=search_path,
        origin=origin,
    )
