"""Running setuptools with hipext inside it."""

import codecs
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import setuptools
from setuptools import build_meta
from setuptools.discovery import FlatLayoutPackageFinder

from hipext._config.settings import ConfigSettings, read_source_date
from hipext._errors import HipextError
from hipext._setup.build_ext import BuildExtension, join_distribution
from hipext._setup.extension import Declared
from hipext._setup.job import Job
from hipext._setup.sdist import Sdist, package_root


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _mix_in(distribution: Any, name: str, ours: type) -> None:
    """Keeps the project's own command, which then runs inside ours."""
    theirs = distribution.cmdclass.get(name)
    if theirs and any(base.__module__.startswith("torch.") for base in theirs.__mro__):
        raise HipextError("setup.py uses torch's BuildExtension. Import BuildExtension from hipext instead.")
    if not theirs or issubclass(ours, theirs):
        distribution.cmdclass[name] = ours
    elif not issubclass(theirs, ours):
        distribution.cmdclass[name] = type(name, (theirs, ours) if name == "sdist" else (ours, theirs), {})


def _prepare(distribution: Any, job: Job, scratch: Path) -> None:
    distribution._hipext_job = job
    declared = dict.fromkeys(extension.name for extension in job.pyproject.project.extensions)
    distribution.ext_modules = [*(distribution.ext_modules or ()), *(Declared(name, []) for name in declared)]
    _mix_in(distribution, "build_ext", BuildExtension)
    _mix_in(distribution, "sdist", Sdist)
    distribution.set_defaults()
    join_distribution(job, distribution)
    # setuptools packs whatever an earlier build left in its folders. The wheel is compressed when it is repacked.
    options = {
        "build": ("build_base", scratch / "build"),
        "egg_info": ("egg_base", scratch),
        "bdist_wheel": ("compression", "stored"),
    }
    for command, (option, value) in options.items():
        distribution.get_option_dict(command)[option] = ("hipext", str(value))
    if (job.root / "PKG-INFO").exists():
        for listing in (job.root / package_root(distribution)).glob("*.egg-info/SOURCES.txt"):
            (scratch / listing.parent.name).mkdir(exist_ok=True)
            shutil.copyfile(listing, scratch / listing.parent.name / listing.name)


def _native_folders(root: Path) -> list[str]:
    """setuptools takes `csrc/` for a second top-level package, and then refuses to guess."""
    folders = [path for path in root.iterdir() if path.is_dir() and path.name.isidentifier()]
    packages = [path for path in folders if os.path.exists(path / "__init__.py")]
    plain = [path.name for path in folders if path not in packages and (packages or not any(path.glob("**/*.py")))]
    return [pattern for name in plain for pattern in (name, f"{name}.*")]


@contextmanager
def setuptools_for(job: Job, *, run: bool = True) -> Iterator[Path]:
    """Within this, setuptools' own hooks build with hipext. Gives a scratch folder."""
    if (path := job.root / "pyproject.toml").is_file() and path.read_bytes().startswith(codecs.BOM_UTF8):
        raise HipextError(f"{path} starts with a byte-order mark, which pip and setuptools refuse. Save it without.")
    if read_source_date(os.environ) is None:
        os.environ.pop("SOURCE_DATE_EPOCH", None)  # An empty one crashes the wheel's writer.
    setup, previous = setuptools.setup, Path.cwd()
    with tempfile.TemporaryDirectory(prefix="hipext-") as scratch:

        def setup_with_hipext(**arguments: Any) -> Any:
            base: Any = arguments.pop("distclass", setuptools.Distribution)

            class Distribution(base):  # type: ignore[misc]
                def run_commands(self) -> None:
                    _prepare(self, job, Path(scratch))
                    if run:
                        super().run_commands()

            try:
                return setup(distclass=Distribution, **arguments)
            except ValueError as error:  # How setuptools refuses a [project] table, after printing the details.
                if "pyproject.toml" not in str(error):
                    raise
                raise HipextError(str(error).splitlines()[0]) from None
            except SystemExit as stop:  # How it reports any other fault.
                if not isinstance(stop.code, str):
                    raise
                raise HipextError(stop.code.removeprefix("error: ")) from None

        excluded = (*FlatLayoutPackageFinder.DEFAULT_EXCLUDE, *_native_folders(job.root))
        with (
            _replaced(setuptools, "setup", setup_with_hipext),
            _replaced(FlatLayoutPackageFinder, "DEFAULT_EXCLUDE", excluded),
            _replaced(sys, "argv", sys.argv[:1]),
        ):
            os.chdir(job.root)
            try:
                yield Path(scratch)
            except ModuleNotFoundError as error:
                if error.name != "torch":
                    raise
                raise HipextError(
                    "setup.py imports torch, which an isolated build does not have. Install torch and pass "
                    "--no-build-isolation; or, as the maintainer, use the cuda= and rocm= blocks in its place."
                ) from None
            finally:
                os.chdir(previous)


def read_setup(job: Job, config_settings: ConfigSettings | None = None) -> list[str]:
    """Runs `setup.py`, if there is one, and no command. Returns its `setup_requires`."""
    with setuptools_for(job, run=False):
        return build_meta.get_requires_for_build_wheel(dict(config_settings or {}))
