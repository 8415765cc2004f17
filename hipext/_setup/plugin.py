"""hipext as a plug-in of setuptools, through its `finalize_distribution_options` entry point.

The entry point is not in hipext's own metadata, where setuptools would load it for every project. It exists only in a
process that has imported hipext's backend or classes.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import metadata
from pathlib import Path
from typing import Any

from hipext import _console as console
from hipext._build.checkout import Checkout
from hipext._errors import HipextError
from hipext._setup.build_ext import BuildExtension
from hipext._setup.commands import join_build_ext, join_clean
from hipext._setup.extension import CUDAExtension, declare_extensions

BeforeCommands = Callable[[Any], None]
_FILES = {
    "METADATA": "Metadata-Version: 2.1\nName: hipext-plugin\nVersion: 0\n",
    "entry_points.txt": f"[setuptools.finalize_distribution_options]\nhipext = {__name__}:finalize\n",
}


class SetupError(HipextError, SystemExit):
    """A `setup.py` can catch it as an `Exception`, as it can torch's. Uncaught, it shows no traceback."""

    def __init__(self, failure: Exception) -> None:
        super().__init__(str(failure))
        self.code = console.error_text(failure)


class _PluginDistribution(metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return _FILES.get(filename)

    def locate_file(self, path: Any) -> Path:
        return Path(__file__).parent / str(path)


class _PluginFinder:
    """As `importlib.metadata` documents for a distribution that is not on disk."""

    @staticmethod
    def find_spec(*_: object) -> None:
        return None

    @staticmethod
    def find_distributions(context: Any = None) -> Iterable[metadata.Distribution]:
        is_general = context is None or (context.name is None and context.path is sys.path)
        return [_PluginDistribution()] if is_general else []


def register() -> None:
    if _PluginFinder not in sys.meta_path:
        sys.meta_path.append(_PluginFinder)


def for_plain_setuptools(distribution: Any) -> None:
    """Under another backend, or `python setup.py`, only a project that uses hipext's classes is touched."""
    command = distribution.cmdclass.get("build_ext", object)
    if issubclass(command, BuildExtension) or any(
        isinstance(one, CUDAExtension) for one in distribution.ext_modules or ()
    ):
        checkout = Checkout.at(Path.cwd())
        declare_extensions(distribution, checkout.pyproject.project)
        join_build_ext(distribution, checkout, has_own_sdist=False)
        join_clean(distribution, checkout)


_before_commands: ContextVar[BeforeCommands] = ContextVar("before_commands", default=for_plain_setuptools)


def before_all_commands(prepare: BeforeCommands) -> None:
    """As `before_commands`, for the rest of the process. hipext's own backend outranks it."""
    register()
    if _before_commands.get() is for_plain_setuptools:
        _before_commands.set(prepare)


@contextmanager
def before_commands(prepare: BeforeCommands) -> Iterator[None]:
    """Within this, `prepare` gets each `Distribution` just before its commands run."""
    register()
    token = _before_commands.set(prepare)
    try:
        yield
    finally:
        _before_commands.reset(token)


def finalize(distribution: Any) -> None:
    """setuptools calls this before it reads the configuration files, which can name commands. So the work waits."""
    run_commands = distribution.run_commands

    def run_with_hipext() -> None:
        try:
            _before_commands.get()(distribution)
            run_commands()
        except (HipextError, OSError) as error:
            raise SetupError(error) from error
        except KeyboardInterrupt:
            raise SystemExit(130) from None

    distribution.run_commands = run_with_hipext
