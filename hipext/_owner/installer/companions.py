"""torchvision and its kin, which must come from where torch came."""

import os
import re
import shlex
from collections.abc import Mapping

from packaging.version import Version

from hipext._errors import without_passwords
from hipext._machine.rocm_packages import sdk_index
from hipext._owner.installer.packages import Package
from hipext._variables import RUN_VARIABLE

COMPANIONS = ("torchvision", "torchaudio", "torchcodec")
_VISION_IS_AHEAD_BY = 15
_FIRST_STABLE_AUDIO = (2, 11)
"""It serves every later torch."""


def requirement_for(name: str, torch_version: str) -> str:
    """The release that belongs to that torch."""
    torch = Version(torch_version)
    if name == "torchvision":
        series = f"0.{torch.minor + _VISION_IS_AHEAD_BY}"
        return f"{name}=={series}.*" if torch.is_prerelease else f"{name}=={series}.{torch.micro}"
    if name == "torchaudio" and not torch.is_prerelease:
        return f"{name}==2.11.*" if torch.release >= _FIRST_STABLE_AUDIO else f"{name}=={torch.base_version}"
    return name


def _index_options(torch: Package, installed: Mapping[str, Package]) -> list[str] | None:
    """An installer notes no index, but each one labels its versions in its own way. `None` for an unknown label."""
    version = Version(torch.version)
    if torch.is_from_a_wheel_file:
        folder = without_passwords(torch.url).rpartition("/")[0]
        is_pytorchs = folder.startswith("https://download.pytorch.org/")
        return ["--index-url", folder] if is_pytorchs else ["--find-links", f"{folder}/"]
    if torch.url or not torch.is_from_pip_or_uv:
        return None
    if not version.local:
        return None if version.is_prerelease else []
    if "rocm" in installed and version.local.startswith(f"rocm{installed['rocm'].version}"):
        return ["--index-url", sdk_index(installed["rocm"].site, installed["rocm"].version)]
    if re.fullmatch(r"cpu|cu\d+|rocm[\d.]+", version.local):
        nightly = "nightly/" if version.is_devrelease else ""
        return ["--index-url", f"https://download.pytorch.org/whl/{nightly}{version.local}"]
    if amds := re.match(r"rocm(\d+\.\d+(?:\.[1-9]\d*)?)(?:\.0)?\.(lw\.)?git", version.local):
        return ["--no-index", "--find-links", f"https://repo.radeon.com/rocm/manylinux/rocm-rel-{amds[1]}/"]
    return None


def companion_cure(name: str, installed: Mapping[str, Package], *, is_pip: bool) -> str:
    """With torch pinned, the command fails rather than replace it."""
    torch = installed.get("torch")
    if not torch or (options := _index_options(torch, installed)) is None:
        return f"Install {name} first, in the way in which you got your torch."
    installer = ["pip"] if is_pip else ["uv", "pip"]
    words = [*installer, "install", f"torch=={torch.version}", requirement_for(name, torch.version), *options]
    words += ["--pre"] if Version(torch.version).is_prerelease else []
    # A folder of wheels lacks their dependencies, and an installed one would count as met.
    words += ["--no-deps"] if "--find-links" in options else []
    command = shlex.join(words)
    if name in installed:
        command = f"{shlex.join([*installer, 'uninstall', name])} && {command}"
    outside = " Run that outside `hipext run`, and after `hipext disable`." if os.environ.get(RUN_VARIABLE) else ""
    return f"Install it first from where your torch came: `{command}`.{outside}"
