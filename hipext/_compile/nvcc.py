"""NVIDIA's toolchain."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from hipext._archs.cuda import CudaTarget
from hipext._archs.target import Target
from hipext._compile.toolchain import Toolchain, uses_rdc
from hipext._config.model import Strings
from hipext._config.settings import read_source_date
from hipext._host.compilers import find_compiler
from hipext._host.files import digest_of
from hipext._plan.model import ExtensionPlan, Unit
from hipext._plan.options import read_options

# nvcc cuts values at commas, and hands its arguments to a shell in double quotes.
_MANGLED = re.compile(r"""[,$`"'\\]""")


def _gencode(targets: Iterable[Target]) -> list[str]:
    flags = []
    for target in targets:
        assert isinstance(target, CudaTarget)
        virtual = target.compiler_name.replace("sm_", "compute_")
        flags += [f"-gencode=arch={virtual},code={code}" for code in [target.compiler_name] + [virtual] * target.ptx]
    return flags


class Nvcc(Toolchain):
    def _driver(self, flags: Strings) -> list[str]:
        environ = self.host.environ
        command = [self.program(), "-Xcompiler", "-fPIC", "-Wno-deprecated-gpu-targets"]
        if environ.get("NVCC_CCBIN") or any(option.name == "compiler-bindir" for option in read_options(flags)):
            return command
        if self.cxx.chosen or environ.get("CC"):
            return [*command, "-ccbin", (self.cxx if self.cxx.chosen else find_compiler("CC", environ)).command[0]]
        return command

    def device_command(self, unit: Unit) -> list[str]:
        options = unit.options
        given = {option.name for option in read_options(options.flags)}
        defaults = ["-g", "-G"] if self.debug else ["-O3"] * ("optimize" not in given)
        return [
            *self._driver(options.flags),
            *["-x", "cu"] * ("x" not in given),
            *_gencode(unit.targets),
            *defaults,
            *["-Xfatbin", "-compress-all"] * ("no-compress" not in given),
            *["-rdc=true"] * options.rdc,
            *self.for_host_pass(["-fopenmp"] * options.openmp),
        ]

    def for_host_pass(self, flags: Sequence[str]) -> list[str]:
        return [
            word
            for flag in flags
            if not re.search(r"\s", flag) and self.can_spell(flag)
            for word in ("-Xcompiler", flag)
        ]

    def seed_flags(self, seed: str) -> list[str]:
        # Only on request, since this moves nvcc's large temporary files into the build folder.
        if read_source_date(self.host.environ) is None:
            return []
        assert self.host.toolkit
        # sccache runs nvcc's steps itself, under steady names, and fails when their files move.
        steady_names = [] if self.has_server else ["--objdir-as-tempdir"]
        return [*steady_names, *[f"--frandom-seed=0x{seed[:8]}"] * (self.host.toolkit.release >= (12, 9))]

    def can_spell(self, name: str) -> bool:
        return not _MANGLED.search(name)

    def device_defines(self, defines: Strings) -> list[str]:
        awkward = [define for define in defines if not self.can_spell(define)]
        flags = super().device_defines(tuple(define for define in defines if define not in awkward))
        if not awkward:
            return flags
        parts = (define.partition("=") for define in awkward)
        header = "".join(f"#define {name} {value if equals else 1}\n" for name, equals, value in parts)
        return [*flags, "-include", self.workspace.write(f"support/defines-{digest_of(header)[:12]}.h", header)]

    def device_link_command(self, extension: ExtensionPlan, library_dirs: Sequence[Path]) -> list[str] | None:
        if not uses_rdc(extension):
            return None
        flags = extension.device_options.flags
        kept = ("compiler-bindir", "allow-unsupported-compiler")
        return [
            *self._driver(flags),
            "-dlink",
            *_gencode(extension.targets),
            *(token for option in read_options(flags) if option.name in kept for token in option.tokens),
            *(f"-L{self.workspace.short(folder)}" for folder in library_dirs),
            *(f"-l{name}" for name in extension.libraries if any((d / f"lib{name}.a").exists() for d in library_dirs)),
            "--options-file",
        ]

    def extra_libraries(self, extension: ExtensionPlan) -> list[str]:
        return ["cudadevrt"] * uses_rdc(extension)

    def thread_variables(self, threads: int) -> Mapping[str, str]:
        appended = self.host.environ.get("NVCC_APPEND_FLAGS", "")
        return {"NVCC_APPEND_FLAGS": f"{appended} --threads {threads}"} if threads > 1 else {}
