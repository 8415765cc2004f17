"""The classes that a `setup.py` imports from torch's builder, and hipext's part in its commands."""

import copy
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import setuptools

from hipext._build.checkout import Checkout, Description
from hipext._config.model import Project
from hipext._errors import HipextError
from hipext._host.facts import Host
from hipext._plan.build_request import BuildRequest
from hipext._setup import build_ext, extension, plugin
from hipext._setup.commands import join_build_ext, join_clean
from hipext._setup.description import describe
from hipext._standin import events, verdict
from hipext._standin.arguments import adapted, needs_torch
from hipext._standin.machine import host_for
from hipext._standin.questions import tell_answers

# Not `develop`: it runs `build_ext`, or from setuptools 80 leaves the build to pip, in another process.
_BUILDING_COMMANDS = ("build", "build_ext", "editable_wheel")


def _extension(name: str, sources: Iterable[Any], libraries: list[str], /, *args: Any, **kwargs: Any) -> Any:
    kwargs["libraries"] = [*(kwargs.get("libraries") or ()), "c10", "torch", "torch_cpu", "torch_python", *libraries]
    kwargs["language"] = "c++"
    return setuptools.Extension(name, list(map(os.fspath, sources)), *args, **kwargs)


def CppExtension(name: str, sources: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
    return _extension(name, sources, [], *args, **kwargs)


def CUDAExtension(name: str, sources: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
    device_libraries = list(kwargs.pop("dlink_libraries", None) or ())
    if kwargs.pop("dlink", False) or device_libraries:
        flags = kwargs.get("extra_compile_args", {})
        kwargs["extra_compile_args"] = {**flags, "nvcc": [*flags.get("nvcc", ()), "-rdc=true"]}
    return _extension(name, sources, [*device_libraries, "c10_cuda", "torch_cuda"], *args, **kwargs)


def _all_adapted(modules: Iterable[setuptools.Extension]) -> list[setuptools.Extension]:
    return [adapted(module) if extension.is_ours(module) else module for module in modules]


class _UnadoptedCheckout(Checkout):
    @cached_property
    def host(self) -> Host:
        return host_for(self.tree)


class BuildExtension(build_ext.BuildExtension):
    use_ninja = True

    def __init__(self, dist: setuptools.Distribution, **options: Any) -> None:
        self.no_python_abi_suffix = options.pop("no_python_abi_suffix", self.no_python_abi_suffix)
        if not hasattr(self, "checkout"):
            self.checkout = _UnadoptedCheckout.at(Path.cwd())
        super().__init__(dist, **options)

    def _project(self, modules: Sequence[setuptools.Extension]) -> Project:
        return super()._project(_all_adapted(modules))

    def _description(self) -> Description:
        distribution: Any = copy.copy(self.distribution)
        distribution.ext_modules = _all_adapted(distribution.ext_modules or ())
        return describe(self.checkout, distribution)

    def request_for(self, modules: Sequence[setuptools.Extension]) -> BuildRequest:
        request = super().request_for(modules)
        # A package's `parallel` counts its extensions, and the jobs setting is the user's.
        settings = replace(request.settings, jobs=self.checkout.settings.jobs)
        return replace(request, settings=settings, is_adopted=False)

    def _guarded_packages(self, project: Project) -> list[str]:
        return []  # Nothing in the package would import a guard.


def _is_adopted(distribution: Any) -> bool:
    command = distribution.cmdclass.get("build_ext", object)
    if issubclass(command, build_ext.BuildExtension):
        return not issubclass(command, BuildExtension)
    return any(isinstance(one, extension.CUDAExtension) for one in distribution.ext_modules or ())


def _judge_commands(distribution: Any, checkout: Checkout) -> None:
    run_command = distribution.run_command
    running: list[str] = []

    def run_and_judge(name: str) -> None:
        is_outermost_build = name in _BUILDING_COMMANDS and not set(running).intersection(_BUILDING_COMMANDS)
        running.append(name)
        try:
            if name == "bdist_wheel":
                verdict.make_fitting_wheel(distribution, checkout, lambda: run_command(name))
            else:
                run_command(name)
            if is_outermost_build:
                verdict.judge_build(distribution, checkout)
        except HipextError as error:
            events.send_failure(f"{distribution.get_name()}: {error}")
            raise
        finally:
            running.pop()

    distribution.run_command = run_and_judge


def _prepare(distribution: Any) -> None:
    tell_answers()
    if _is_adopted(distribution):
        plugin.for_plain_setuptools(distribution)
        return
    checkout = _UnadoptedCheckout.at(Path.cwd())
    theirs = distribution.cmdclass.get("build_ext", object)
    modules = distribution.ext_modules or ()
    if issubclass(theirs, BuildExtension):
        for module in modules:
            if needs_torch(module) and not extension.is_ours(module):
                module.libraries = [*module.libraries, "c10"]
    if issubclass(theirs, BuildExtension) or any(map(extension.is_ours, modules)):
        join_build_ext(distribution, checkout, has_own_sdist=False, ours=BuildExtension)
        join_clean(distribution, checkout)
    _judge_commands(distribution, checkout)


plugin.before_all_commands(_prepare)
