"""Finding the torch that the user runs, also from inside an isolated build."""

import json
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import VERSION_PATTERN

from hipext._errors import HipextError
from hipext._machine.torch_install import Torch, dotted, read_torch
from hipext._system.process import last_line, probe

GUESS = "a guess: "
_WHERE_IS_TORCH = """
import importlib.util, json, sys
spec = importlib.util.find_spec("torch")
print(json.dumps([spec and spec.origin, [entry for entry in sys.path if entry]]))
"""
_REMEDY = """\
Install the torch that you will run first. Then:
  pip: run this again, or name it with  -C torch=/path/to/python  (HIPEXT_TORCH for dependencies).
  uv:  set HIPEXT_TORCH=/path/to/python, or put one of these in your pyproject.toml:
         [tool.uv] no-build-isolation-package = ["{name}"]
         [tool.uv.extra-build-dependencies] "{name}" = [{{ requirement = "torch", match-runtime = true }}]"""


class TorchNotFoundError(HipextError):
    pass


def _of_python(python: Path, origin: str, environ: Mapping[str, str]) -> Torch:
    # These two are how pip hides the environment from a build.
    plain = {name: value for name, value in environ.items() if name not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    answer = probe([python.absolute(), "-c", _WHERE_IS_TORCH], environ=plain, cwd=os.path.abspath(os.sep))
    try:
        init_file, search_path = json.loads(last_line(answer.stdout))
    except (ValueError, TypeError):
        raise HipextError(f"{python} does not run as a Python 3: {last_line(answer.stderr)}") from None
    if not init_file:
        raise HipextError(f"{python} has no torch.")
    return read_torch(Path(init_file).parent, tuple(search_path), origin)


def _of_setting(value: str, environ: Mapping[str, str]) -> Torch:
    path, origin = Path(os.path.abspath(os.path.expanduser(value))), "the torch setting"
    for folder in (path, path / "torch"):
        if (folder / "version.py").is_file():
            return read_torch(folder, origin=origin)
    python = shutil.which(path / "bin" / "python") or shutil.which(path) or shutil.which(value)
    if not python:
        raise HipextError(f"the torch setting: {value} is not a Python, an environment or a torch folder.")
    return _of_python(Path(python), origin, environ)


def _other_pythons(environ: Mapping[str, str]) -> Iterator[tuple[Path, str]]:
    if "PIP_BUILD_TRACKER" in environ and "pip-build-env" not in sys.prefix:
        return  # pip's default isolation runs the target environment's own Python.
    started_in = Path(environ.get("PWD", "."))
    on_path = [Path(entry).parent for entry in environ.get("PATH", "").split(os.pathsep) if entry]
    prefixes = [
        (environ.get("VIRTUAL_ENV"), "VIRTUAL_ENV"),
        (environ.get("UV_PROJECT_ENVIRONMENT"), f"{GUESS}UV_PROJECT_ENVIRONMENT"),
        *((prefix, f"{GUESS}an environment on PATH") for prefix in on_path if _is_environment(prefix)),
        (environ.get("CONDA_PREFIX"), f"{GUESS}CONDA_PREFIX"),
        (".venv", f"{GUESS}.venv in the current folder"),
    ]
    seen = {os.path.realpath(sys.prefix)}
    for prefix, origin in prefixes:
        python = started_in / (prefix or "") / "bin" / "python3"
        if prefix and python.exists() and (real := os.path.realpath(python.parent.parent)) not in seen:
            seen.add(real)
            yield python, origin


def _is_environment(prefix: Path) -> bool:
    library = prefix / "lib" / f"python{sysconfig.get_python_version()}"
    return any(map(os.path.exists, [prefix / "pyvenv.cfg", prefix / "conda-meta", library]))


def _for_this_python(torch: Torch) -> Torch:
    modules = [path.name for path in torch.folder.glob("_C.*-*.so")]
    if modules and f"_C{sysconfig.get_config_var('EXT_SUFFIX')}" not in modules:
        raise HipextError(
            f"the torch in {torch.folder} is for another Python ({modules[0]}), "
            f"and this build runs on Python {sysconfig.get_python_version()}."
        )
    return torch


def _search(setting: str | None, environ: Mapping[str, str], name: str) -> Torch:
    if setting:
        return _for_this_python(_of_setting(setting, environ))
    if (spec := find_spec("torch")) and spec.origin:
        return read_torch(Path(spec.origin).parent, tuple(filter(None, sys.path)), "sys.path")
    misses = []
    for python, origin in [(Path(sys.executable), "the Python that runs the build"), *_other_pythons(environ)]:
        try:
            return _for_this_python(_of_python(python, origin, environ))
        except HipextError as miss:
            misses.append(f"  {miss}\n")
    raise TorchNotFoundError(f"found no torch to build for.\n{''.join(misses)}{_REMEDY.format(name=name)}")


def find_torch(setting: str | None, environ: Mapping[str, str], name: str, dependency: SpecifierSet) -> Torch:
    """`name` and `dependency` are the project's name and what its own dependencies ask of torch."""
    torch = _search(setting, environ, name)
    versions = [text for text in _spellings(torch) if re.fullmatch(VERSION_PATTERN, text, re.VERBOSE | re.IGNORECASE)]
    if not any(dependency.contains(version, prereleases=True) for version in versions or [dotted(torch.release)]):
        raise TorchNotFoundError(
            f"{name} depends on torch{dependency}, and {torch.folder} holds {torch.version}, which the "
            f"installer is about to replace. Install a torch{dependency} for your GPU first, then run this again."
        )
    return torch


def _spellings(torch: Torch) -> Iterator[str]:
    """An installer judges by the installed metadata, which a source build may spell differently."""
    yield from (path.stem.partition("-")[2] for path in torch.folder.parent.glob("torch-*.dist-info"))
    yield torch.version
