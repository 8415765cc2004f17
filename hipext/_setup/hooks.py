"""Running one of setuptools' own PEP 517 hooks, with hipext inside it."""

import codecs
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.discovery import FlatLayoutPackageFinder

from hipext._build.checkout import Checkout
from hipext._config.settings import ConfigSettings, read_source_date
from hipext._errors import HipextError
from hipext._setup import commands
from hipext._setup.description import describe
from hipext._setup.extension import declare_extensions
from hipext._setup.plugin import SetupError, before_commands
from hipext._setup.sdist import package_root


@dataclass(frozen=True)
class Setuptools:
    hooks: Any
    scratch: Path
    distributions: list[Any] = field(default_factory=list)
    """One for each call of `setup()`. A script may call it again, without its extensions, after a failure."""

    @property
    def aside(self) -> Path:
        """The large files of the wheel, which setuptools does not pack."""
        return self.scratch / "aside"


class _StopBeforeCommands(BaseException):
    """Not an `Exception`, which a `setup.py` may catch."""


def _prepare(distribution: Any, checkout: Checkout, run: Setuptools) -> None:
    declare_extensions(distribution, checkout.pyproject.project)
    commands.join_build_ext(distribution, checkout, has_own_sdist=True)
    commands.join_sdist(distribution, checkout)
    commands.join_bdist_wheel(distribution, run.aside)
    distribution.set_defaults()
    describe(checkout, distribution)  # A mistake in an extension shows before any work is done.
    # setuptools packs whatever an earlier build left in its folders. The wheel is compressed when it is repacked.
    options = {
        "build": ("build_base", run.scratch / "build"),
        "egg_info": ("egg_base", run.scratch),
        "bdist_wheel": ("compression", "stored"),
    }
    for command, (option, value) in options.items():
        distribution.get_option_dict(command)[option] = ("hipext", str(value))
    if (checkout.root / "PKG-INFO").exists():
        for listing in (checkout.root / package_root(distribution)).glob("*.egg-info/SOURCES.txt"):
            (run.scratch / listing.parent.name).mkdir(exist_ok=True)
            shutil.copyfile(listing, run.scratch / listing.parent.name / listing.name)
    run.distributions.append(distribution)


@contextmanager
def _in_project(root: Path) -> Iterator[None]:
    """setuptools takes `csrc/` for a second top-level package and refuses to guess. It has no setting for that."""
    folders = [path for path in root.iterdir() if path.is_dir() and path.name.isidentifier()]
    packages = [path for path in folders if os.path.exists(path / "__init__.py")]
    # Where no folder has an `__init__.py`, one with Python files in it may be a namespace package.
    packages = packages or [path for path in folders if any(path.glob("**/*.py"))]
    plain = [path.name for path in folders if path not in packages]
    finder: Any = FlatLayoutPackageFinder
    excluded, arguments, previous = finder.DEFAULT_EXCLUDE, sys.argv, Path.cwd()
    finder.DEFAULT_EXCLUDE = (*excluded, *plain, *(f"{name}.*" for name in plain))
    sys.argv = sys.argv[:1]
    os.chdir(root)
    try:
        yield
    finally:
        finder.DEFAULT_EXCLUDE, sys.argv = excluded, arguments
        os.chdir(previous)


@contextmanager
def _plain_errors(root: Path) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        assert error.__cause__
        raise error.__cause__ from None
    except ValueError as error:  # How setuptools refuses a [project] table, after printing the details.
        if "pyproject.toml" not in str(error):
            raise
        raise HipextError(str(error).splitlines()[0]) from None
    except SystemExit as stop:  # How it reports any other fault.
        if not isinstance(stop.code, str):
            raise
        raise HipextError(stop.code.removeprefix("error: ")) from None
    except ModuleNotFoundError as error:
        if error.name == "torch":
            raise HipextError(
                "setup.py imports torch, which an isolated build does not have. Install torch and pass "
                "--no-build-isolation; or, as the maintainer, use the cuda= and rocm= blocks in its place."
            ) from None
        if error.name and any((root / name).exists() for name in (error.name, f"{error.name}.py")):
            raise HipextError(
                f"setup.py imports {error.name} from its own folder, which a build backend does not search. "
                "Put `sys.path.insert(0, os.path.dirname(__file__))` before that import."
            ) from None
        raise


@contextmanager
def setuptools_for(checkout: Checkout, *, run_commands: bool = True) -> Iterator[Setuptools]:
    if (path := checkout.root / "pyproject.toml").is_file() and path.read_bytes().startswith(codecs.BOM_UTF8):
        raise HipextError(f"{path} starts with a byte-order mark, which pip and setuptools refuse. Save it without.")
    if read_source_date(os.environ) is None:
        os.environ.pop("SOURCE_DATE_EPOCH", None)  # An empty one crashes the wheel's writer.
    # As pip would: a project that names no backend may import from its own folder.
    is_legacy = checkout.pyproject.backend in ("", "setuptools.build_meta:__legacy__")
    with tempfile.TemporaryDirectory(prefix="hipext-") as scratch:
        run = Setuptools(build_meta.__legacy__ if is_legacy else build_meta, Path(scratch))

        def prepare(distribution: Any) -> None:
            _prepare(distribution, checkout, run)
            if not run_commands:
                raise _StopBeforeCommands

        with before_commands(prepare), _in_project(checkout.root), _plain_errors(checkout.root):
            yield run


def setup_requirements(checkout: Checkout, options: ConfigSettings) -> list[str]:
    """A `setup.py`'s `setup_requires`."""
    with setuptools_for(checkout, run_commands=False) as run, suppress(_StopBeforeCommands):
        return list(run.hooks.get_requires_for_build_wheel(dict(options)))
    return []


@contextmanager
def configured(checkout: Checkout, options: ConfigSettings | None = None) -> Iterator[Any]:
    """The project's `Distribution`, after its `setup.py` and configuration files and before any command."""
    with setuptools_for(checkout, run_commands=False) as run:
        with suppress(_StopBeforeCommands):
            run.hooks.prepare_metadata_for_build_wheel(str(run.scratch), dict(options or {}))
        if not run.distributions:
            raise HipextError(f"{checkout.root / 'setup.py'} never calls setup().")
        yield run.distributions[0]
