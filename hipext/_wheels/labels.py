"""What a wheel's name says about its backend and torch, and where in the name it may be said."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from hipext._archs.target import Release
from hipext._config.model import Project
from hipext._machine.torch_install import Torch, dotted, release_of

_LABEL = re.compile(r"(?:^|\.)((?:cpu|cu\d+|rocm\d+\.\d+)(?:\.torch\d+\.\d+)?(?:\.cxx11abifalse)?)$")


@dataclass(frozen=True)
class Label:
    """`cu130.torch2.14`, in its parts."""

    backend: str
    toolkit: Release
    torch: Release | None
    """`None` under the stable ABI."""
    cxx11_abi: bool

    @classmethod
    def parse(cls, text: str) -> "Label":
        """From a text that `label_in` or `make_label` gave."""
        backend, toolkit = "cpu", (0, 0)
        if found := re.match(r"cu(\d*)(\d)", text):
            backend, toolkit = "cuda", (int(found[1] or 0), int(found[2]))
        elif found := re.match(r"rocm(\d+)\.(\d+)", text):
            backend, toolkit = "rocm", (int(found[1]), int(found[2]))
        torch = re.search(r"torch(\d+)\.(\d+)", text)
        return cls(backend, toolkit, (int(torch[1]), int(torch[2])) if torch else None, "cxx11abifalse" not in text)

    def __str__(self) -> str:
        major, minor = self.toolkit
        spellings = {"cuda": f"cu{major}{minor}", "rocm": f"rocm{major}.{minor}", "cpu": "cpu"}
        parts = [spellings[self.backend]]
        if self.torch:
            parts.append(f"torch{dotted(self.torch)}")
        if not self.cxx11_abi:
            parts.append("cxx11abifalse")
        return ".".join(parts)


def make_label(project: Project, torch: Torch, backend: str) -> str:
    extensions = project.for_backend(backend) or project.extensions
    is_stable = extensions and all(extension.stable_abi for extension in extensions)
    toolkit = release_of(torch.toolkit_version or "0.0")
    return str(Label(backend, toolkit, None if is_stable else torch.release, torch.cxx11_abi))


def file_name_of(project: str) -> str:
    """A project's name as wheels spell it."""
    return canonicalize_name(project).replace("-", "_")


def with_label(version: str, label: str) -> str:
    if label_in(version) == label:
        return version
    return str(Version(f"{version}{'.' if '+' in version else '+'}{label}"))


def label_in(version: str) -> str | None:
    found = _LABEL.search(version.partition("+")[2])
    return found[1] if found else None


def build_tag(label: str) -> str:
    """A build tag must start with a digit."""
    return "0" + re.sub(r"\.(?=[a-z])", "", label)


def label_in_build_tag(tag: str) -> str | None:
    """The tag may start with a project's own build number."""
    return label_in("+" + re.sub(r"(?=cpu|cu\d|rocm|torch|cxx11)", ".", tag))


def labels_metadata(style: str, root: Path, environ: Mapping[str, str]) -> bool:
    """pip refuses an sdist whose metadata names another version, and uv would reinstall it for ever."""
    return style == "local" or (style == "auto" and not (root / "PKG-INFO").exists() and not environ.get("UV"))


def is_in_a_cache(path: Path) -> bool:
    return any((folder / "CACHEDIR.TAG").exists() for folder in (path, *path.parents))


def labels_wheel(style: str, root: Path, out: Path, environ: Mapping[str, str]) -> bool:
    """For a wheel whose metadata was not asked for first. A wheel in uv's cache is about to be installed."""
    if style != "auto" or not environ.get("UV"):
        return style in ("auto", "local")
    return not (root / "PKG-INFO").exists() and not is_in_a_cache(out)
