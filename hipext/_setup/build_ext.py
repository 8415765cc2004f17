"""`hipext.BuildExtension`: hipext builds the extensions that use torch, and setuptools all others."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

from setuptools import Distribution
from setuptools.command.build_ext import build_ext

from hipext import _console as console
from hipext._compile.build import require_linux
from hipext._errors import HipextError
from hipext._host.files import replacing, write_if_changed
from hipext._setup.binaries import binaries_for
from hipext._setup.extension import Declared, is_ours, read_extension
from hipext._setup.job import Job
from hipext._setup.sdist import files_for_sdist
from hipext._wheels import guard_file
from hipext._wheels.labels import file_name_of


def join_distribution(job: Job, distribution: Distribution) -> None:
    """Tell the job what only setuptools knows."""
    modules: list[Any] = distribution.ext_modules or []
    written = tuple(
        read_extension(module) for module in modules if is_ours(module) and not isinstance(module, Declared)
    )
    job.project = replace(job.pyproject.project, extensions=job.pyproject.project.extensions + written)
    job.name, job.version = distribution.get_name(), distribution.get_version()
    job.has_other_native_modules = any(not (is_ours(module) or module.py_limited_api) for module in modules)
    job.plain_suffix = getattr(distribution.cmdclass.get("build_ext"), "no_python_abi_suffix", False)


class BuildExtension(build_ext):
    no_python_abi_suffix = False

    @classmethod
    def with_options(cls, **options: Any) -> type["BuildExtension"]:
        """As in torch. `no_python_abi_suffix` is honoured; ninja is always used."""
        return type(
            cls.__name__,
            (cls,),
            {"no_python_abi_suffix": options.get("no_python_abi_suffix", cls.no_python_abi_suffix)},
        )

    def __init__(self, dist: Distribution, **options: Any) -> None:
        options.pop("use_ninja", None)
        super().__init__(dist, **options)

    def _job(self) -> Job:
        job: Job = getattr(self.distribution, "_hipext_job", None) or Job.at(Path.cwd())
        join_distribution(job, self.distribution)
        job.plain_suffix = self.no_python_abi_suffix
        jobs = self.parallel if type(self.parallel) is int else job.settings.jobs
        job.settings = replace(job.settings, debug=job.settings.debug or bool(self.debug), jobs=jobs)
        return job

    def get_source_files(self) -> list[str]:
        others = [
            source for module in self.extensions if not is_ours(module) for source in (*module.sources, *module.depends)
        ]
        # In a wheel this list would only turn sources into package data, and hipext's own sdist adds them itself.
        if "sdist" not in self.distribution.commands or hasattr(self.distribution, "_hipext_job"):
            return others
        with console.short_errors():
            return others + files_for_sdist(self._job())

    def run(self) -> None:
        # setuptools hides `inplace` from build_extensions, and would copy the binaries over loaded ones.
        self._in_place, modules = bool(self.inplace), self.extensions
        super().run()
        self.extensions = modules

    def build_extensions(self) -> None:
        modules = self.extensions
        with console.short_errors():
            self._build(self._job())
        self.extensions = [module for module in modules if not is_ours(module)]
        if self.extensions:
            super().build_extensions()

    def _build(self, job: Job) -> None:
        require_linux()
        job.editable = job.editable or self._in_place
        packages = self._guarded_packages(job)
        self._placed: dict[str, str] = {}
        with binaries_for(job) as (manifest, binaries):
            self._remove_stale(job)
            for record in manifest.extensions:
                for path in self._places(record.file):
                    with replacing(path) as temporary:
                        shutil.copyfile(binaries[record.name], temporary)
                        temporary.chmod(0o755)
        job.manifest = manifest
        for package in packages:
            for path in self._places(f"{package.replace('.', '/')}/{guard_file.FILE_NAME}"):
                write_if_changed(path, guard_file.guard_source(manifest, job.name))

    def _paths(self, file: str) -> list[Path]:
        """Where a file of the wheel goes: into the staging folder, and beside the sources if asked."""
        package, _, name = file.rpartition("/")
        build_py: Any = self.get_finalized_command("build_py")
        beside = Path(build_py.get_package_dir(package.replace("/", ".")), name)
        return [Path(self.build_lib, file), *[beside] * self._in_place]

    def _places(self, file: str) -> list[Path]:
        paths = self._paths(file)
        self._placed[str(paths[0])] = str(paths[-1])
        return paths

    def _remove_stale(self, job: Job) -> None:
        """An earlier in-place build, perhaps for another backend, must be neither imported nor packaged."""
        for extension in job.project.extensions:
            for suffix in EXTENSION_SUFFIXES:
                for path in self._paths(extension.name.replace(".", "/") + suffix):
                    path.unlink(missing_ok=True)

    def _guarded_packages(self, job: Job) -> list[str]:
        packages = self.distribution.packages or []
        parents = {extension.name.rpartition(".")[0] for extension in job.project.extensions}
        for parent in parents - {"", *packages}:
            if (job.root / parent.replace(".", "/") / "__init__.py").exists():
                raise HipextError(
                    f"setuptools does not package {parent}, so the wheel would lack its Python files. "
                    f'Add [tool.setuptools.packages.find] include = ["{parent.partition(".")[0]}*"].'
                )
        own = file_name_of(job.name)
        top_level = sorted((name for name in packages if "." not in name), key=lambda name: (name.lower() != own, name))
        return sorted(parents - {""} | set(top_level[: "" in parents]))

    def get_output_mapping(self) -> dict[str, str]:
        with self._only_others():
            return super().get_output_mapping() | (getattr(self, "_placed", {}) if self.inplace else {})

    def get_outputs(self) -> list[str]:
        with self._only_others():
            return sorted({*super().get_outputs(), *getattr(self, "_placed", {})})

    @contextmanager
    def _only_others(self) -> Iterator[None]:
        modules = self.extensions
        self.extensions = [module for module in modules if not is_ours(module)]
        try:
            yield
        finally:
            self.extensions = modules
