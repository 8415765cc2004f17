"""nvcc's options for ROCm's clang. Only exact equivalents: a flag that changes numbers is never guessed at."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, pairwise

from hipext._config.model import Strings
from hipext._plan.flag_paths import FORCED_HEADERS, HEADER_FOLDERS, host_words
from hipext._plan.model import Options
from hipext._plan.options import Option, parse_command

_SAME_MEANING = {
    "debug": "-g",
    "disable-warnings": "-w",
    "generate-line-info": "-gline-tables-only",
    "verbose": "-v",
    "save-temps": "-save-temps",
    "Wreorder": "-Wreorder",
    "Wno-deprecated-declarations": "-Wno-deprecated-declarations",
    "optimize": "-O{}",
    "std": "-std={}",
    "ftemplate-depth": "-ftemplate-depth={}",
    "ftemplate-backtrace-limit": "-ftemplate-backtrace-limit={}",
}
_SAME_FOR_VALUE = {
    ("ftz", "true"): "-fgpu-flush-denormals-to-zero",
    ("ftz", "false"): "-fno-gpu-flush-denormals-to-zero",
    ("fmad", "false"): "-ffp-contract=off",
    ("default-stream", "per-thread"): "-fgpu-default-stream=per-thread",
    ("default-stream", "legacy"): "-fgpu-default-stream=legacy",
    ("default-stream", "null"): "-fgpu-default-stream=legacy",
    ("Werror", "all-warnings"): "-Werror",
    ("Werror", "reorder"): "-Werror=reorder",
    ("Werror", "deprecated-declarations"): "-Werror=deprecated-declarations",
}
# `-Xcompiler` holds gcc's flags. These mean the same to clang, for both passes or for the host's alone.
_FOR_BOTH_PASSES = re.compile(
    r"-W(?![alp]$).+|-w|-g\d?|-pthread|-f(PIC|pic|visibility.+|(no-)?strict-aliasing|diagnostics-color.*)"
)
_FOR_THE_HOST = re.compile(r"-O\d|-m(arch=|tune=|avx|sse|f16c|fma).*|-f(no-)?omit-frame-pointer")
_BFLOAT16 = re.compile(r"\b__nv_(bfloat162?)\b")
# The HIP libraries that hipify's renamed calls live in. The runtime, which torch names, holds the driver API.
_LIBRARIES = {
    "cublas": "hipblas",
    "cublasLt": "hipblaslt",
    "cufft": "hipfft",
    "curand": "hiprand",
    "cusolver": "hipsolver",
    "cusparse": "hipsparse",
    "nccl": "rccl",
    "nvrtc": "hiprtc",
    "c10_cuda": "c10_hip",
    "torch_cuda": "torch_hip",
    **dict.fromkeys(["cuda", "cudart", "cudadevrt"], "amdhip64"),
}
# `-lcublas`, `-Wl,-lcublas` and `-l:libcublas.so.12`.
_LINKED = re.compile(r"(?<![^,])-l(?::lib(\w+)\.so[.\d]*|(\w+))(?![^,])")


def _macros(letter: str, value: str) -> Strings:
    macros = [value] if "=" in value else value.split(",")
    return tuple(f"-{letter}{re.sub('^__CUDA_NO_', '__HIP_NO_', macro)}" for macro in macros)


def _host_words(option: Option) -> list[str]:
    return host_words(option.value.strip("'\""))


def with_preprocessor_unwrapped(options: Iterable[Option]) -> Iterator[str]:
    """nvcc's host compiler preprocesses the device code too, so `-Xcompiler -include,a.h` is `-include a.h`."""
    for is_wrapped, run in groupby(options, lambda option: option.name == "compiler-options"):
        for option in parse_command(word for one in run for word in _host_words(one)) if is_wrapped else run:
            if not is_wrapped or option.flag in (*HEADER_FOLDERS, *FORCED_HEADERS, "-D", "-U"):
                yield from option.tokens
            else:
                yield from (f"-Xcompiler={token}" for token in option.tokens)


def for_clang(option: Option) -> tuple[Strings, Strings]:
    """The flags to pass, and the parts of the option that are dropped."""
    name, value = option.name, option.value
    if not name or (name == "Werror" and option.tokens[0].startswith("-Werror=") and not _is_nvcc_warning(value)):
        return option.tokens, ()
    if name in ("define-macro", "undefine-macro"):
        return _macros(name[0].upper(), value), ()
    if name == "compiler-options":
        kept: list[str] = []
        dropped = []
        for flag in _host_words(option):
            if _FOR_BOTH_PASSES.fullmatch(flag):
                kept.append(flag)
            elif _FOR_THE_HOST.fullmatch(flag):
                kept += ["-Xarch_host", flag]
            else:
                dropped.append(f"-Xcompiler {flag}")
        return tuple(kept), tuple(dropped)
    if same := _SAME_MEANING.get(name) or _SAME_FOR_VALUE.get((name, value)):
        return (same.format(value),), ()
    return (), (" ".join(option.tokens),)


def _is_nvcc_warning(kinds: str) -> bool:
    return bool(re.match(r"all-warnings|cross-execution|default-stream|missing-launch|ext-lambda", kinds))


def with_hip_types(options: Options) -> Options:
    """A macro may choose a kernel's type, as in `-DDTYPE=__nv_bfloat16`. hipify sees only the sources."""

    def renamed(words: Strings) -> Strings:
        return tuple(re.sub(r"(?<==)(.*)", lambda value: _BFLOAT16.sub(r"__hip_\1", value[0]), word) for word in words)

    return replace(options, defines=renamed(options.defines), flags=renamed(options.flags))


def library_for_rocm(name: str) -> str:
    return _LIBRARIES.get(name, name)


def link_flags_for_rocm(flags: Strings) -> Strings:
    """`load()` has no list of libraries, so packages name cuBLAS among their link flags."""

    def renamed(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        return f"-l{_LIBRARIES[name]}" if name in _LIBRARIES else found[0]

    return tuple(
        library_for_rocm(flag) if before == "-l" else _LINKED.sub(renamed, flag)
        for before, flag in pairwise(["", *flags])
    )
