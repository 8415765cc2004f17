"""The classes that a `setup.py` imports from torch's builder, and hipext's part in its commands."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, wraps
from importlib import import_module
from inspect import isfunction
from pathlib import Path
from typing import Any, cast

import setuptools

from hipext._build.checkout import Checkout, Description
from hipext._cache import opened_until_exit
from hipext._config.model import Project
from hipext._errors import HipextError
from hipext._machine.facts import Host
from hipext._owner.shim import crashes, events, verdict
from hipext._owner.shim.arguments import adapted, needs_torch
from hipext._owner.shim.forecast import forecast
from hipext._owner.shim.machine import host_for
from hipext._owner.shim.originals import original
from hipext._owner.shim.questions import tell_answers
from hipext._plan.build_request import OWNER, BuildRequest
from hipext._setup import build_ext, extension, plugin
from hipext._setup.commands import join_build_ext, join_clean
from hipext._setup.description import describe
from hipext._sources.tree import Tree

# Not `develop`: it runs `build_ext`, or from setuptools 80 leaves the build to pip, in another process.
_BUILDING_COMMANDS = ("build", "build_ext", "editable_wheel")


@contextmanager
def _without_hipify() -> Iterator[None]:
    """It would write its copies beside the package's sources."""
    if not import_module("torch").version.hip:
        yield
        return
    module: Any = import_module("torch.utils.hipify.hipify_python")
    hipify, module.hipify = module.hipify, lambda *_, **__: {}
    try:
        yield
    finally:
        module.hipify = hipify


def _cuda_extension(name: str, sources: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    files = list(map(os.fspath, sources))
    try:
        with _without_hipify():
            made = original("CUDAExtension")(name, files, *args, **kwargs)
    except OSError:  # There is no toolkit. Metadata needs none, and a build says what to install.
        made = original("CppExtension")(name, files, *args, **kwargs)
        made.libraries = [*made.libraries, "c10_cuda"]
    made.sources = files  # On ROCm, torch has put them through a set.
    return made


@cache
def in_place_of(name: str) -> Any:
    """torch's own code makes the extensions, so that they are what a setup.py expects in this release."""
    theirs = original(name)
    if name == "CUDAExtension":
        return wraps(theirs)(_cuda_extension)
    if name == "CppExtension":
        return theirs
    for key, helper in vars(theirs).items():  # Subclasses call such helpers as `_add_compile_flag`.
        if key.startswith("_") and isfunction(helper) and not hasattr(BuildExtension, key):
            setattr(BuildExtension, key, helper)
    return BuildExtension


class _OwnersCheckout(Checkout):
    @cached_property
    def tree(self) -> Tree:
        """A build folder's record goes by contents, so it serves the same source wherever that is unpacked."""
        briefing = events.own_briefing()
        if briefing and briefing.kept_as and not self.settings.build_dir:
            return Tree(self.root, opened_until_exit("builds", briefing.kept_as))
        return super().tree

    @cached_property
    def host(self) -> Host:
        return host_for(self.tree)


class BuildExtension(build_ext.BuildExtension):
    use_ninja = True

    @classmethod
    def with_options(cls, **options: Any) -> type["BuildExtension"]:
        """They reach a subclass's `__init__`, and setuptools makes attributes of them."""

        def __init__(self: BuildExtension, *arguments: Any, **others: Any) -> None:
            __tracebackhide__ = True
            super(made, self).__init__(*arguments, **(others | options))

        made: Any = type(cls.__name__, (cls,), {"__init__": __init__})
        return cast(type[BuildExtension], made)

    def __init__(self, dist: setuptools.Distribution, **options: Any) -> None:
        if not hasattr(self, "checkout"):
            self.checkout = _OwnersCheckout.at(Path.cwd())
        super().__init__(dist, **options)
        self.use_ninja = options.get("use_ninja", self.use_ninja)

    def get_ext_filename(self, ext_name: str) -> str:
        file = super().get_ext_filename(ext_name)
        return f"{file.partition('.')[0]}.so" if self.no_python_abi_suffix else file  # Plain extensions too.

    def _adapted(self, modules: Iterable[setuptools.Extension]) -> list[setuptools.Extension]:
        return [adapted(one, use_ninja=self.use_ninja) if extension.is_ours(one) else one for one in modules]

    def _project(self, modules: Sequence[setuptools.Extension]) -> Project:
        return super()._project(self._adapted(modules))

    def _description(self) -> Description:
        distribution: Any = copy.copy(self.distribution)
        distribution.ext_modules = self._adapted(distribution.ext_modules or ())
        return describe(self.checkout, distribution)

    def _build(self, modules: Sequence[setuptools.Extension], *, one_by_one: bool = False) -> None:
        with crashes.reporting():
            super()._build(modules, one_by_one=one_by_one)

    def request_for(self, modules: Sequence[setuptools.Extension]) -> BuildRequest:
        request = super().request_for(modules)
        # A package's `parallel` counts its extensions, and the jobs setting is the user's.
        settings = replace(request.settings, jobs=self.checkout.settings.jobs)
        return replace(request, settings=settings, policy=OWNER)

    def _guarded_packages(self, project: Project) -> list[str]:
        return []  # Nothing in the package would import a guard.


def _uses_hipext(distribution: Any) -> bool:
    command = distribution.cmdclass.get("build_ext", object)
    if issubclass(command, build_ext.BuildExtension):
        return not issubclass(command, BuildExtension)
    return any(isinstance(one, extension.CUDAExtension) for one in distribution.ext_modules or ())


def _is_forecast() -> bool:
    return bool((briefing := events.own_briefing()) and briefing.is_forecast)


def _judge_commands(distribution: Any, checkout: Checkout) -> None:
    run_command = distribution.run_command
    running: list[str] = []

    def run_and_judge(name: str) -> None:
        is_outermost_build = name in _BUILDING_COMMANDS and not set(running).intersection(_BUILDING_COMMANDS)
        running.append(name)
        try:
            if len(running) == 1 and name in ("bdist_wheel", "editable_wheel") and _is_forecast():
                forecast(distribution, checkout)
            if name == "bdist_wheel":
                verdict.make_fitting_wheel(distribution, checkout, lambda: run_command(name))
            else:
                run_command(name)
            if is_outermost_build:
                if crashes.reported:  # The package has caught it, and is not to blame for what it now lacks.
                    raise HipextError(next(iter(crashes.reported.values())))
                verdict.judge_build(distribution, checkout)
        except HipextError as error:
            events.send_failure(error, distribution.get_name())
            raise
        except Exception as error:
            crashes.report(error)
            raise
        finally:
            running.pop()

    distribution.run_command = run_and_judge


@crashes.reporting()
def _prepare(distribution: Any) -> None:
    tell_answers()
    if _uses_hipext(distribution):
        plugin.for_plain_setuptools(distribution)
        return
    checkout = _OwnersCheckout.at(Path.cwd())
    theirs = distribution.cmdclass.get("build_ext", object)
    modules = distribution.ext_modules or ()
    if issubclass(theirs, BuildExtension):
        for module in modules:
            if needs_torch(module) and not extension.is_ours(module):
                module.libraries = [*module.libraries, "c10"]
    if issubclass(theirs, BuildExtension) or any(map(extension.is_ours, modules)):
        join_build_ext(distribution, checkout, has_own_sdist=False, ours=BuildExtension)
        join_clean(distribution, checkout)
        if not issubclass(theirs, BuildExtension):
            distribution.cmdclass["build_ext"].use_ninja = False
    _judge_commands(distribution, checkout)


plugin.before_all_commands(_prepare)
