"""The installed packages that no longer fit, as after torch has changed."""

import shlex
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from hipext._errors import HipextError
from hipext._owner.install.candidates import installed_candidate
from hipext._owner.install.judge import Candidate, judge
from hipext._owner.install.trial import Trial
from hipext._owner.installer.choose import has_pip
from hipext._owner.installer.companions import COMPANIONS, companion_cure
from hipext._owner.installer.packages import Package, installed_packages
from hipext._owner.installer.torch_family import torch_family
from hipext._owner.shim.machine import requested_targets, this_host
from hipext._wheels.manifest import FILE_NAME as MANIFEST


def _candidate(package: Package) -> Candidate:
    """`setup.py install` and `setup.py develop` list no files, but only the outermost modules."""
    if package.files is not None:
        return installed_candidate(package)
    names = (package.distribution.read_text("top_level.txt") or "").split()
    paths = [path for name in names for pattern in (f"{name}/**/*", f"{name}.*") for path in package.site.glob(pattern)]
    return Candidate(package, package.site, {path: path for path in paths if path.is_file()}, is_built_here=False)


def _problem(package: Package, trial: Trial) -> str:
    candidate = _candidate(package)
    try:
        is_for_torch = (package.info / MANIFEST).exists() or candidate.uses_torch
        return judge(candidate, this_host(), requested_targets(), trial).problem if is_for_torch else ""
    except HipextError as error:
        return str(error)


def unfit_packages(scratch: Path) -> Iterator[str]:
    """A line for each, and then the cures."""
    installed = installed_packages()
    family, trial = torch_family(installed), Trial({}, Path(sysconfig.get_path("purelib")), [], scratch)
    cures, rebuilt = [], []
    for name, package in sorted(installed.items()):
        if name in family or not (problem := _problem(package, trial)):
            continue
        yield f"{package.title} {package.version} does not fit: {problem}"
        if not package.is_from_pip_or_uv:
            cures.append(
                f"Neither pip nor uv installed {name}, so its source is not known. Install it again from there."
            )
        elif package.is_from_a_wheel_file:
            cures.append(f"{name} came from a wheel that you named. Install one for this torch, or its source.")
        elif name in COMPANIONS and not package.url:
            cures.append(f"{name}: {companion_cure(name, installed, is_pip=has_pip())}")
        else:
            rebuilt.append(name)
    yield from cures
    if rebuilt:
        command = shlex.join(["hipext", "install", "--no-deps", "--keep-going", *rebuilt])
        yield f"To build them again from where they came, run `{command}`."
        if not all(installed[name].url for name in rebuilt):
            yield "No installer notes a package's index, so add your index options, if you used any."
