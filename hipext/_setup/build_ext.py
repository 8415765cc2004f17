"""`hipext.BuildExtension`: hipext builds the extensions that use torch, and setuptools all others.

A project's own subclass runs as it would under torch's builder. If it overrides `build_extension`, that is called
for each extension in turn. Otherwise they are all built together.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

import setuptools
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

from hipext._build import BuildResult, build
from hipext._build.checkout import Checkout, Description
from hipext._config.model import Project
from hipext._errors import HipextError
from hipext._plan.build_request import BuildRequest, Package
from hipext._plan.extension import abi3_of
from hipext._setup.compiler_changes import compiler_changes
from hipext._setup.description import describe
from hipext._setup.editable import held_back, record_in_place
from hipext._setup.extension import Declared, declare_extensions, extended, is_ours, project_with
from hipext._setup.outcome import combined_manifest, guarded_packages
from hipext._setup.sdist import files_for_sdist
from hipext._system.files import replacing, write_if_changed
from hipext._wheels import guard_file
from hipext._wheels.manifest import Manifest


class BuildError(HipextError, CompileError):
    """Also setuptools' own kind of failure, which is what some projects' commands catch."""


class BuildExtension(build_ext):
    no_python_abi_suffix = False
    checkout: Checkout
    """Given by hipext's plug-in, with the settings of the front end."""
    has_own_sdist = False

    @classmethod
    def with_options(cls, **options: Any) -> type["BuildExtension"]:
        """As in torch. `no_python_abi_suffix` is honoured; ninja is always used."""
        plain = options.get("no_python_abi_suffix", cls.no_python_abi_suffix)
        return type(cls.__name__, (cls,), {"no_python_abi_suffix": plain})

    def __init__(self, dist: setuptools.Distribution, **options: Any) -> None:
        options.pop("use_ninja", None)
        if not hasattr(self, "checkout"):  # Named in setup.cfg, and so imported too late for the plug-in.
            self.checkout = Checkout.at(Path.cwd())
            declare_extensions(dist, self.checkout.pyproject.project)
        self.results: list[BuildResult] = []
        self.manifest: Manifest | None = None
        self.in_place: dict[str, Path] = {}
        """The binaries that were put beside the sources."""
        self._times: dict[Path, int] = {}
        """When each of those was written."""
        self.failure: HipextError | None = None
        self._placed: dict[str, str] = {}
        self._is_running = self._in_place = False
        super().__init__(dist, **options)

    def _project(self, modules: Sequence[setuptools.Extension]) -> Project:
        return project_with(self.checkout.pyproject.project, modules, self.distribution.ext_package)

    def _description(self) -> Description:
        return describe(self.checkout, self.distribution)

    def _guarded_packages(self, project: Project) -> list[str]:
        return guarded_packages(self.checkout, self.distribution, project)

    def request_for(self, modules: Sequence[setuptools.Extension]) -> BuildRequest:
        host, settings = self.checkout.host, self.checkout.settings
        description, project = self._description(), self._project(modules)
        if hasattr(self.compiler, "macros"):  # Until `run`, it is only a name.
            changes = compiler_changes(self.compiler)
            project = replace(project, extensions=tuple(extended(one, changes) for one in project.extensions))
        names = [extension.name for extension in project.for_backend(host.backend)]
        editable = self._in_place or bool(self.inplace)
        return BuildRequest(
            project=project,
            settings=replace(
                settings,
                debug=settings.debug or bool(self.debug),
                jobs=self.parallel if type(self.parallel) is int else settings.jobs,
            ),
            host=host,
            destination=Path(self.build_lib).absolute(),
            files={name: self.get_ext_filename(name) for name in names},
            package=Package(
                name=description.name,
                version=description.version,
                abi3=description.abi3(host.backend),
                editable=editable,
                source_folders={name: self._source_folder(name) for name in names if editable},
            ),
            force=bool(self.force),
        )

    def _build(self, modules: Sequence[setuptools.Extension], *, one_by_one: bool = False) -> None:
        try:
            request = self.request_for(modules)
            if one_by_one:
                names = {one.name for one in self._project(self.extensions).for_backend(request.host.backend)}
                if names and not request.files:
                    return  # It is for another backend.
                if names != set(request.files):
                    request = replace(request, part=modules[0].name)
            self.results.append(build(request))
        except HipextError as error:
            self.failure = error
            raise BuildError(str(error), error.diagnosis) from None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Surrounds `run`, a subclass's own included."""
        if self._is_running:
            yield
            return
        self._is_running, self._in_place = True, bool(self.inplace)  # setuptools hides `inplace` while it builds.
        self.results, self._times, modules = [], {}, list(self.extensions)
        project = self._project(modules)
        self._guarded_packages(project)
        self._remove_binaries(project, in_place=False)
        try:
            yield
        finally:
            self._is_running = False
        # The project's own command may have added extensions, or taken out those that it gave up on.
        self._finish(self._project([*modules, *(one for one in self.extensions if one not in modules)]))

    def run(self) -> None:
        with self.running():
            super().run()

    def build_extensions(self) -> None:
        if type(self).build_extension is not BuildExtension.build_extension:
            self._build_extensions_serial()  # type: ignore[attr-defined]
            return
        if any(map(is_ours, self.extensions)) or not self.distribution.ext_modules:
            self._build(self.extensions)
        with self._only_others():
            if self.extensions:
                super().build_extensions()

    def build_extension(self, ext: setuptools.Extension) -> None:
        if is_ours(ext):
            self._build([ext], one_by_one=True)
        else:
            super().build_extension(ext)

    def swig_sources(self, sources: Any, extension: Any) -> Any:
        """Reached for one of ours only where a project calls setuptools' `build_extension` by name, and not ours.

        That goes on to compile and link what this returns, so the build is done here and the link is passed over.
        """
        if not is_ours(extension):
            return super().swig_sources(sources, extension)  # type: ignore[no-untyped-call]
        self._build([extension], one_by_one=True)
        self.compiler.link_shared_object = lambda *_, **__: delattr(self.compiler, "link_shared_object")
        return []

    def get_ext_fullname(self, ext_name: str) -> str:
        """The TOML's names are already whole."""
        is_declared = any(isinstance(one, Declared) and one.name == ext_name for one in self.extensions or ())
        return ext_name if is_declared else super().get_ext_fullname(ext_name)

    def get_ext_filename(self, fullname: str) -> str:
        modules = [one for one in self.extensions or () if is_ours(one) and self.get_ext_fullname(one.name) == fullname]
        if not modules:
            return str(super().get_ext_filename(fullname))  # type: ignore[no-untyped-call]
        project = self._project(modules)
        declarations = list(project.extensions)
        if len(declarations) > 1:  # One for each backend. Metadata needs no torch.
            with suppress(HipextError):
                declarations = project.for_backend(self.checkout.host.backend) or declarations
        suffix = ".abi3.so" if abi3_of(declarations[0]) else EXTENSION_SUFFIXES[0]
        return fullname.replace(".", "/") + (".so" if self.no_python_abi_suffix else suffix)

    def get_ext_fullpath(self, ext_name: str) -> str:
        if not any(is_ours(one) and one.name == ext_name for one in self.extensions):
            return super().get_ext_fullpath(ext_name)
        fullname = self.get_ext_fullname(ext_name)
        file = Path(self.get_ext_filename(fullname))
        return str(self._source_folder(fullname) / file.name if self.inplace else self.build_lib / file)

    def _source_folder(self, name: str) -> Path:
        build_py: Any = self.get_finalized_command("build_py")
        return Path(build_py.get_package_dir(name.rpartition(".")[0]))

    def _remove_binaries(self, project: Project, *, in_place: bool) -> None:
        """An earlier build's, perhaps for another backend, must be neither imported nor packaged."""
        for extension in project.extensions:
            *packages, module = extension.name.split(".")
            folder = self._source_folder(extension.name) if in_place else Path(self.build_lib, *packages)
            for path in (folder / f"{module}{suffix}" for suffix in EXTENSION_SUFFIXES):
                if path.absolute() not in self._times:
                    path.unlink(missing_ok=True)

    def copy_extensions_to_source(self) -> None:
        """setuptools would write over a binary that a process has loaded."""
        project = self._project(self.extensions)
        for extension in project.extensions:
            if (built := Path(self.build_lib, self.get_ext_filename(extension.name))).is_file():
                beside = self._source_folder(extension.name) / built.name
                with replacing(held_back(beside)) as temporary:
                    shutil.copy(built, temporary)
                    self._times[beside.absolute()] = temporary.stat().st_mtime_ns
                self._placed[str(built)], self.in_place[extension.name] = str(beside), beside.absolute()
        self._remove_binaries(project, in_place=True)
        with self._only_others():
            super().copy_extensions_to_source()

    def _finish(self, project: Project) -> None:
        built = {name: path for result in self.results for name, path in result.binaries.items()}
        for path in built.values():
            file = str(self.build_lib / path.relative_to(Path(self.build_lib).absolute()))
            self._placed.setdefault(file, file)
        if self._in_place:
            unbuilt = tuple(one for one in project.extensions if one.name not in built and self.failure)
            self._remove_binaries(replace(project, extensions=unbuilt), in_place=True)
        if not project.extensions:
            return
        try:
            request = replace(self.request_for([]), project=project)
        except HipextError:  # There is no torch, and the project's own command has gone on without it.
            return
        made_otherwise = {one.name for one in project.extensions if self._has_binary(one.name)} - built.keys()
        self.manifest = combined_manifest(request, self.results, str(self.failure or ""), made_otherwise)
        if self._in_place:
            record_in_place(self.checkout, self.manifest, self._times)
        assert request.package
        source = guard_file.guard_source(self.manifest, request.package.name)
        for package in self._guarded_packages(project):
            path = beside = Path(self.build_lib, *package.split("."), guard_file.FILE_NAME)
            write_if_changed(path, source)
            if self._in_place:
                guard_file.refuse_anothers(beside := self._source_folder(f"{package}._") / path.name)
                write_if_changed(held_back(beside), source)
            self._placed[str(path)] = str(beside)

    def _has_binary(self, name: str) -> bool:
        return any(Path(self.build_lib, name.replace(".", "/") + suffix).exists() for suffix in EXTENSION_SUFFIXES)

    def get_source_files(self) -> list[str]:
        others = [file for one in self.extensions if not is_ours(one) for file in (*one.sources, *one.depends)]
        # In a wheel this list would only turn sources into package data, and hipext's own sdist adds them itself.
        if "sdist" not in self.distribution.commands or self.has_own_sdist:
            return others
        return others + files_for_sdist(self.checkout, self.distribution)

    def get_output_mapping(self) -> dict[str, str]:
        with self._only_others():
            return super().get_output_mapping() | (self._placed if self.inplace else {})

    def get_outputs(self) -> list[str]:
        with self._only_others():
            return sorted({*super().get_outputs(), *self._placed})

    @contextmanager
    def _only_others(self) -> Iterator[None]:
        modules = self.extensions
        self.extensions = [module for module in modules if not is_ours(module)]
        try:
            yield
        finally:
            self.extensions = modules
