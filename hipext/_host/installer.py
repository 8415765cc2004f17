"""This Python's package installer: pip, or uv where there is no pip. It is held to the torch that is installed."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipext._cache import cache_folder
from hipext._errors import HipextError
from hipext._host.process import supervised

# These come with torch, and must stay the ones that it was built with.
_PARTS_OF_TORCH = re.compile(r"nvidia-|rocm|amd-|(pytorch-)?triton")
_UV_CHANGE = re.compile(r"^ \+ ([\w.-]+)(==\S+| @ \S+)(?: \(from (\S+)\))?$", re.MULTILINE)
_CACHE_SWITCHES = ("PIP_NO_CACHE_DIR", "UV_NO_CACHE")


class InstallerError(HipextError):
    """The text is a short form of `output`."""

    def __init__(self, output: str) -> None:
        super().__init__(_cause(output))
        self.output = output


def _cause(output: str) -> str:
    if conflict := re.search(r"The conflict is caused by:\n((?: +\S.*\n)+)", output):
        return f"the requirements conflict:\n{conflict[1].rstrip()}"
    if "Traceback (most recent call last)" in output:
        after = output.rpartition("Traceback (most recent call last)")[2]
        if raised := re.search(
            r"^\s*([\w.]+(?:Error|Exception|Unavailable)\b.*(?:\n *(?!hipext:)\S.*){0,3})", after, re.MULTILINE
        ):
            text = " ".join(raised[1].partition("[end of output]")[0].split())
            # Below its `run_setup`, setuptools runs a setup.py as a string.
            frames = after[: raised.start()].partition(", in run_setup")[2]
            lines = re.findall(r'File "(?:<string>|(?:.*/)?setup\.py)", line (\d+)', frames)
            return f"{text} (at line {lines[-1]} of a setup.py)" if lines else text
    if printed := re.search(
        r"(?:lines of output\]|\[stderr\])\n(.*?)\n\s*(?:\[end of output\]|hint:|\Z)", output, re.S
    ):
        return "\n".join(line.strip() for line in printed[1].strip().splitlines()[-6:])
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    first = next((index for index, line in enumerate(lines) if re.match("(?i)error|\u00d7", line)), len(lines) - 1)
    return "\n".join(re.sub("^(?i:error:|\u00d7) ", "", line) for line in lines[max(first, 0) :][:8])


def _pins() -> list[str]:
    """For torch and its parts. A torch without metadata gets a version that no index has."""
    try:
        torch = metadata.distribution("torch")
    except metadata.PackageNotFoundError:
        return ["torch==0+never.fetched"]
    pins = [f"torch=={torch.version}"]
    for name in (Requirement(text).name for text in torch.requires or ()):
        with suppress(metadata.PackageNotFoundError):
            if _PARTS_OF_TORCH.match(canonicalize_name(name)):
                pins.append(f"{name}=={metadata.version(name)}")
    return pins


def _requirement_of(item: Any) -> str:
    name, source = item["metadata"]["name"], item["download_info"]
    if not item["is_direct"]:
        return f"{name}=={item['metadata']['version']}"
    vcs = source.get("vcs_info")
    url = f"{vcs['vcs']}+{source['url']}@{vcs['commit_id']}" if vcs else source["url"]
    return f"{name} @ {url}" + (f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else "")


class Installer:
    def __init__(
        self,
        scratch: Path,
        index_options: Sequence[str],
        environ: Mapping[str, str] = os.environ,
        while_waiting: Callable[[], None] = lambda: None,
    ) -> None:
        self._scratch, self._index_options, self._while_waiting = scratch, index_options, while_waiting
        self.is_uv = not find_spec("pip")
        self._command = [*self._uv(), "pip", "install"] if self.is_uv else [sys.executable, "-m", "pip", "install"]
        self._command += ["--python", sys.executable, "--color", "never"] if self.is_uv else ["--no-input"]
        self._environ = {name: value for name, value in environ.items() if name not in _CACHE_SWITCHES}
        # A wheel that was built earlier may be for another torch, GPU or source. So each run has a cache of its own.
        self._environ |= {"PIP_CACHE_DIR": str(scratch / "pip"), "UV_CACHE_DIR": str(scratch / "uv")}
        self._environ |= {"UV_LINK_MODE": "copy", "UV_NO_WRAP": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        (downloads := cache_folder() / "downloads").mkdir(parents=True, exist_ok=True)
        (scratch / "pip").mkdir()
        (scratch / "pip/http-v2").symlink_to(downloads)

    @staticmethod
    def _uv() -> list[str]:
        if find_spec("uv"):
            return [sys.executable, "-m", "uv"]
        if program := shutil.which("uv"):
            return [program]
        raise HipextError(f"{sys.executable} has no pip, and uv is not on PATH. Run `python -m ensurepip` first.")

    def _run(self, arguments: Sequence[str | Path]) -> str:
        log, command = self._scratch / "output", [*self._command, *self._index_options, *arguments]
        with (
            log.open("wb") as stream,
            supervised(command, env=self._environ, stdout=stream, stderr=subprocess.STDOUT) as process,
        ):
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.25)
                self._while_waiting()
        output = log.read_text(encoding="utf-8", errors="replace")
        if process.returncode:
            raise InstallerError(output)
        return output

    def _keeping_torch(self, *, sees_environment: bool = True) -> list[str | Path]:
        own_site = [sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
        path = self._scratch / "torch.txt"
        if self.is_uv and not (sees_environment and any(metadata.distributions(name="torch", path=own_site))):
            # uv sees only the environment's own folder, and would fetch a torch that is installed outside it.
            path.write_text("torch; sys_platform == 'none'\n", encoding="utf-8")
            return ["--override", path.as_uri()]
        path.write_text("\n".join([*_pins(), ""]), encoding="utf-8")
        return ["--constraint", path.as_uri()]  # uv would split a plain path at its spaces.

    def plan(self, arguments: Sequence[str], *, within_build: bool = False) -> dict[str, str]:
        """What `install` would add or replace: each name, with a requirement for just that."""
        if self.is_uv:
            # The uv that runs a build holds the environment's lock, so there the plan is for an empty folder.
            target: list[str | Path] = ["--target", self._scratch / "empty"] if within_build else []
            keeping = self._keeping_torch(sees_environment=not within_build)
            changes = _UV_CHANGE.findall(self._run([*arguments, *keeping, *target, "--dry-run"]))
            return {canonicalize_name(name): f"{name} @ {url}" if url else name + rest for name, rest, url in changes}
        report = self._scratch / "report.json"
        try:
            self._run([*arguments, *self._keeping_torch(), "--dry-run", "--report", report])
        except InstallerError as error:
            if "no such option: --dry-run" in error.output:
                raise HipextError("this needs pip 22.2 or later. Run `python -m pip install --upgrade pip`.") from None
            raise
        items = json.loads(report.read_bytes())["install"]
        return {canonicalize_name(item["metadata"]["name"]): _requirement_of(item) for item in items}

    def install(self, arguments: Sequence[str]) -> None:
        self._run([*arguments, *self._keeping_torch()])

    def install_into(self, folder: Path, arguments: Sequence[str]) -> None:
        self._run([*arguments, "--target", folder, *([] if self.is_uv else ["--no-user"])])
