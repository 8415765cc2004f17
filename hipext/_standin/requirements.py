"""What a package needs in order to build, and the user's environment lacks. It goes into a folder of hipext's cache."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout, suppress
from importlib import import_module, invalidate_caches, metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hipext import _console as console
from hipext._archs.target import join
from hipext._cache import cache_folder
from hipext._config.pyproject import Pyproject, read_pyproject
from hipext._errors import HipextError, naming
from hipext._host.files import digest_of
from hipext._host.installer import Installer
from hipext._host.toolkit import ToolkitError
from hipext._standin import events
from hipext._standin.machine import this_host
from hipext._standin.scripts import Script, read_setup_script

INDEX_VARIABLE = "HIPEXT_RUN_INDEX"
"""The options with which `hipext install` was told where packages come from."""
_NEVER_FETCHED = ("torch", "hipext")
# hipext runs in the process of such a setup.py, so its own versions of these stand.
_SHARED_WITH_HIPEXT = ("setuptools", "wheel", "packaging", "ninja", "filelock", "platformdirs", "requests")
_LAST_WITH_PKG_RESOURCES = "setuptools<81"


def _is_met(requirement: Requirement) -> bool:
    if requirement.marker and not requirement.marker.evaluate():
        return True
    try:
        return requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def _unmet(requirements: Iterable[object], script: Script) -> list[str]:
    fixed = {*_NEVER_FETCHED, *(_SHARED_WITH_HIPEXT if script.uses_builder else ())}
    try:
        parsed = [Requirement(str(one)) for one in requirements]
    except InvalidRequirement as error:
        raise HipextError(f"a build requirement cannot be read: {error}") from None
    return [str(one) for one in parsed if canonicalize_name(one.name) not in fixed and not _is_met(one)]


def _folder_with(requirements: Sequence[str], *, beside_torch: bool) -> str:
    """`beside_torch` leaves torch out, where a requirement depends on it."""
    with tempfile.TemporaryDirectory(prefix="hipext-") as scratch, naming(f"{join(requirements)} cannot be installed"):
        installer = Installer(Path(scratch), json.loads(os.environ.get(INDEX_VARIABLE, "[]")))
        if beside_torch:
            requirements = ["--no-deps", *installer.plan(requirements, within_build=True).values()]
        folder = cache_folder() / "build-requirements" / digest_of(sys.version, sys.abiflags, requirements)[:24]
        if not folder.exists():
            console.say(f"fetching {join(one for one in requirements if one != '--no-deps')}, for the build alone")
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".part-") as part:
                installer.install_into(Path(part, "packages"), requirements)
                with suppress(OSError):  # Another build was first.
                    Path(part, "packages").rename(folder)
    return str(folder)


def _asked_by_backend(pyproject: Pyproject, kind: str, folders: list[str]) -> list[str]:
    """setuptools would run `setup.py` for this, so its `setup_requires` are read from the text."""
    if not pyproject.backend or pyproject.backend.startswith("setuptools.") or pyproject.has_own_backend:
        return []
    sys.path[:0] = folders
    invalidate_caches()
    module, _, member = pyproject.backend.partition(":")
    backend = getattr(import_module(module), member) if member else import_module(module)
    return list(getattr(backend, f"get_requires_for_build_{kind}", list)())


def _compiler_wheels(script: Script) -> tuple[str, ...]:
    if "CUDAExtension" not in script.names or this_host().backend != "cuda":
        return ()
    search = this_host().toolkit_search
    return search.wheels if isinstance(search, ToolkitError) else ()


def _folders(kind: str) -> dict[str, list[str]]:
    pyproject, script = read_pyproject(Path.cwd()), read_setup_script(Path.cwd() / "setup.py")
    first: list[str] = []
    last: list[str] = []
    if unmet := _unmet([*pyproject.build_requirements, *script.setup_requires], script):
        first.append(_folder_with(unmet, beside_torch=True))
    if unmet := _unmet(_asked_by_backend(pyproject, kind, first), script):
        # NVIDIA's compiler looks for its parts beside itself, so they all go into one folder.
        first.append(_folder_with(unmet, beside_torch=pyproject.backend != "hipext.backend"))
    if pyproject.backend == "hipext.backend":
        return {"first": first, "last": last}
    if wheels := _compiler_wheels(script):
        last.append(_folder_with(wheels, beside_torch=False))
    if "pkg_resources" in script.names and not find_spec("pkg_resources"):
        try:
            last.append(_folder_with([_LAST_WITH_PKG_RESOURCES], beside_torch=False))
        except HipextError as error:  # The script may have a way to do without.
            console.notice(f"setup.py uses pkg_resources, and {error}")
    return {"first": first, "last": last}


def main(kind: str) -> None:
    """Prints the folders that go before and after all others on `sys.path`."""
    console.copy_lines_to(lambda line: events.send("line", line))
    try:
        with redirect_stdout(sys.stderr):
            answer: object = _folders(kind)
    except (HipextError, OSError) as error:
        answer = {"error": str(error)}
    print("\n" + json.dumps(answer))
