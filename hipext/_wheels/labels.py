"""What a wheel's name says about its backend and torch, and where in the name it may be said."""

import re
from collections.abc import Mapping
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from hipext._config.model import Project
from hipext._host.torch_install import Torch, dotted, release_of

_LABEL = re.compile(r"(?:^|\.)((?:cpu|cu\d+|rocm\d+\.\d+)(?:\.torch\d+\.\d+)?(?:\.cxx11abifalse)?)$")


def make_label(project: Project, torch: Torch, backend: str) -> str:
    major, minor = release_of(torch.toolkit_version or "0.0")
    extensions = project.for_backend(backend) or project.extensions
    stable = extensions and all(extension.stable_abi for extension in extensions)
    parts = [{"cuda": f"cu{major}{minor}", "rocm": f"rocm{major}.{minor}", "cpu": "cpu"}[backend]]
    if not stable:
        parts.append(f"torch{dotted(torch.release)}")
    if not torch.cxx11_abi:
        parts.append("cxx11abifalse")
    return ".".join(parts)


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


def labels_metadata(style: str, root: Path, environ: Mapping[str, str]) -> bool:
    """pip refuses an sdist whose metadata names another version, and uv would reinstall it for ever."""
    return style == "local" or (style == "auto" and not (root / "PKG-INFO").exists() and not environ.get("UV"))


def labels_wheel(style: str, root: Path, out: Path, environ: Mapping[str, str]) -> bool:
    """For a wheel whose metadata was not asked for first. A wheel in uv's cache is about to be installed."""
    if style != "auto" or not environ.get("UV"):
        return style in ("auto", "local")
    in_cache = any((folder / "CACHEDIR.TAG").exists() for folder in (out, *out.parents))
    return not (root / "PKG-INFO").exists() and not in_cache
