"""From the blocks that apply to a file to its compile options."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from hipext._archs.parse import VENDORS, parse_allowlist
from hipext._archs.target import Entry
from hipext._config.model import Block, RocmBlock
from hipext._config.settings import read_count
from hipext._errors import naming
from hipext._machine.torch_install import Torch, dotted
from hipext._plan.model import Language, Options
from hipext._plan.options import Option, read_options
from hipext._plan.sources import Files
from hipext._plan.translate import for_clang, with_hip_types, with_preprocessor_unwrapped

_TARGET_OPTIONS = {"generate-code": "cuda", "gpu-architecture": "cuda", "gpu-code": "cuda", "offload-arch": "rocm"}
_PATH_OPTIONS = ("include-path", "system-include", "pre-include")
_RDC = {"-fgpu-rdc": True, "-fno-gpu-rdc": False, "-dc": True, "--device-c": True}
_DRAFT_STANDARDS = {"0x": "11", "1y": "14", "1z": "17", "2a": "20", "2b": "23", "2c": "26", "98": "0"}


def _options(block: Block, language: Language) -> list[Option]:
    with naming(block.where):
        return read_options(block.flags if language == "device" else block.cxx_flags)


def is_about_targets(option: Option) -> bool:
    return option.name in _TARGET_OPTIONS


def written_targets(blocks: Iterable[Block], backend: str) -> tuple[Entry, ...]:
    """The allowlist that hand-written `-gencode` and `--offload-arch` flags spell."""
    entries: list[Entry] = []
    for block in blocks:
        options = [option for option in _options(block, "device") if _TARGET_OPTIONS.get(option.name) == backend]
        has_code = any(option.name == "gpu-code" for option in options)
        for option in options:
            words = re.findall(r"[\w.:+-]+", option.value.rpartition("code=")[2])
            if option.name == "gpu-architecture":  # Alone, `-arch=sm_80` also embeds PTX.
                words = [] if has_code else [word.replace("sm_", "compute_") for word in words]
            words = [word.replace("lto_", "sm_") for word in words if word not in ("native", "all", "all-major")]
            with naming(f"{block.where}.flags"):
                entries += parse_allowlist(VENDORS[backend], " ".join(words))
    return tuple(entries)


def path_options(blocks: Sequence[Block], language: Language, files: Files) -> Options:
    """Where headers are found, which needs no torch. `flags` has all the other flags, untranslated."""
    paths: dict[str, list[str]] = {name: [] for name in _PATH_OPTIONS}
    flags: list[str] = []
    for block in blocks:
        paths["include-path"] += files.folders(block.include_dirs, f"{block.where}.include-dirs")
        paths["system-include"] += files.folders(block.system_include_dirs, f"{block.where}.system-include-dirs")
        for option in _options(block, language):
            if option.name in paths:
                paths[option.name].append(files.name_of(option.value))
            else:
                flags += option.tokens
    return Options(
        flags=tuple(flags),
        include_dirs=tuple(dict.fromkeys(paths["include-path"])),
        system_include_dirs=tuple(dict.fromkeys(paths["system-include"])),
        forced_includes=tuple(paths["pre-include"]),
    )


def _last(values: Iterable[bool | None], default: bool) -> bool:
    """The last that is set."""
    given = [value for value in values if value is not None]
    return given[-1] if given else default


@dataclass
class OptionReader:
    """Collects the notices of a whole plan, so that each is given once."""

    torch: Torch
    backend: str
    untranslated: dict[str, None] = field(default_factory=dict)
    raised: dict[str, None] = field(default_factory=dict)

    def read(self, blocks: Sequence[Block], language: Language, files: Files) -> Options:
        blocks = [
            replace(block, flags=tuple(with_preprocessor_unwrapped(_options(block, language))))
            if self._is_translated(block, language)
            else block
            for block in blocks
        ]
        flags: list[str] = []
        rdc, threads = [block.rdc for block in blocks], None
        for block in blocks:
            for option in _options(block, language):
                if option.name == "relocatable-device-code" or option.tokens[0] in _RDC:
                    rdc.append(_RDC.get(option.tokens[0], option.value == "true"))
                elif option.name == "threads":
                    threads = read_count(option.value, f"{block.where}.flags: --threads")
                elif option.name not in _PATH_OPTIONS and not is_about_targets(option):
                    flags += self._tokens(option, block, language)
        options = replace(
            path_options(blocks, language, files),
            defines=tuple(define for block in blocks for define in block.defines),
            flags=tuple(flags),
            openmp=_last((block.openmp for block in blocks), False),
            half_operators=_last((block.half_operators for block in blocks), False),
            hipify=_last((block.hipify for block in blocks), True),
            lean_headers=_last((block.lean_headers for block in blocks), True),
            rdc=_last(rdc, False),
            threads=threads,
        )
        return with_hip_types(options) if self.backend == "rocm" and options.hipify else options

    def _is_translated(self, block: Block, language: Language) -> bool:
        return language == "device" and self.backend == "rocm" and not isinstance(block, RocmBlock)

    def _tokens(self, option: Option, block: Block, language: Language) -> Iterable[str]:
        if option.name == "std" and (standard := re.fullmatch(r"(c|gnu)\+\+(\d\w)", option.value)):
            year, needed = _DRAFT_STANDARDS.get(standard[2], standard[2]), self.torch.cxx_standard
            if language == "c":
                return []
            if year.isdecimal() and int(year) < needed:
                self.raised[f"-std={option.value}"] = None
                return [f"-std={standard[1]}++{needed}"]
        if not self._is_translated(block, language):
            return option.tokens
        kept, dropped = for_clang(option)
        self.untranslated |= dict.fromkeys(dropped)
        return kept

    def notices(self) -> Iterator[str]:
        if self.raised:
            needed = f"C++{self.torch.cxx_standard}, which torch {dotted(self.torch.release)} needs"
            yield f"raised {', '.join(self.raised)} to {needed}."
        if self.untranslated:
            yield (
                f"dropped nvcc flags that ROCm's compiler has no exact equivalent for: {', '.join(self.untranslated)}. "
                "A maintainer can move them to cuda.flags to silence this."
            )
