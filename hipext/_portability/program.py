"""All the files that ROCm's compiler reads for some sources, and what they define themselves."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from hipext._errors import HipextError
from hipext._portability.conditions import NVIDIA_LEVEL, Macros
from hipext._portability.source import Source
from hipext._sources.outline import Function
from hipext._sources.text import Include, Text
from hipext._system.files import is_utf_16, read_bytes
from hipext._translate.names import RESPELLED
from hipext._translate.profile import NVCC_MACRO, TORCH_HELPER, Profile
from hipext._translate.spellings import STATIC_TEMPLATE

_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.MULTILINE)
_DECLARED = re.compile(
    r"\b(?:namespace|using|struct|class)\s+(\w+)\s*[={]|\btypedef\b[^;]{0,200}?(\w+)\s*;"
    r"|\b(?:const|constexpr)\b[\w \t:*&]{0,80}?\b(\w+)\s*="
)
_ALSO_REWRITTEN = {
    *("cub", "CUDA_VERSION", "CUDART_VERSION", "CUB_PTX_WARP_THREADS"),
    *("getDeviceProperties", "getCurrentDeviceProperties", "warp_size"),
}


@dataclass(frozen=True)
class Root:
    """Sources that are compiled in one way."""

    paths: Sequence[str]
    find: Callable[[str, Include], str | None]
    """From the including file to the included one, where that is the project's."""
    candidates: Callable[[str], Iterable[str]] = lambda path: ()
    """What an `#include MACRO` in that file could name."""
    defines: Sequence[str] = ()
    is_translated: Callable[[str], bool] = lambda path: True
    is_vendored: Callable[[str], bool] = lambda path: False
    is_for_device: bool = True


def read_text(path: str) -> Text:
    if is_utf_16(content := read_bytes(path)):
        raise HipextError(f"{path} is saved as UTF-16. Save it as UTF-8.")
    return Text.of(content)


def _answers(profile: Profile | None, root: Root) -> list[str]:
    if not profile:
        return []
    major, minor = profile.toolkit
    versions = [f"CUDA_VERSION={profile.version}", f"CUDART_VERSION={profile.version}"]
    nvcc = [
        f"__CUDA_ARCH__={profile.arch}",
        "__NVCC__",
        f"__CUDACC_VER_MAJOR__={major}",
        f"__CUDACC_VER_MINOR__={minor}",
    ]
    return versions + nvcc if root.is_for_device else versions


class Program:
    """A header is read once, where it is first included."""

    def __init__(
        self,
        roots: Iterable[Root],
        defines: Sequence[str],
        text_of: Callable[[str], Text],
        profile: Profile | None = None,
    ) -> None:
        """With a profile, its conditions hear of that GPU and toolkit."""
        self._text_of = text_of
        self._sources: dict[str, Source] = {}
        self._included: dict[str, list[str]] = {}
        self._host_paths: list[str] = []
        self.defines = set(defines)
        derived = Macros().own
        for root in sorted(roots, key=lambda root: not root.is_for_device):
            self.defines.update(root.defines)
            macros = Macros([*_answers(profile, root), *defines, *root.defines])
            macros.own = derived
            for path in root.paths:
                self._read(path, root, macros)
            if not root.is_for_device:
                self._host_paths += root.paths
        self.sources = [self._sources[path] for path in sorted(self._sources)]

    def _read(self, first: str, root: Root, macros: Macros) -> None:
        # Not by recursion, since includes may be nested deeper than Python's calls.
        stack = [iter([(first, True)])]
        while stack:
            path, is_sure = next(stack[-1], ("", False))
            if not path:
                stack.pop()
            elif path not in self._sources:
                source = Source(
                    path,
                    self._text_of(path),
                    is_sure,
                    root.is_translated(path),
                    root.is_vendored(path),
                    root.is_for_device,
                )
                self._sources[path], self._included[path] = source, []
                stack.append(self._includes(source, root, macros))

    def _includes(self, source: Source, root: Root, macros: Macros) -> Iterator[tuple[str, bool]]:
        for directive, is_sure in source.preprocess(macros):
            if not (include := source.whole.include_at(directive)):
                self._included[source.path] += (paths := sorted(root.candidates(source.path)))
                yield from ((path, False) for path in paths)
            elif path := root.find(source.path, include):
                source.found_includes.add(include.name)
                # One finding at the `#include` says all that there is to say about these.
                if not include.name.startswith(("cutlass/", "cute/", "cub/")):
                    self._included[source.path].append(path)
                    yield path, is_sure

    def _reached(self, paths: Sequence[str]) -> list[Source]:
        reached, pending = set(paths), list(paths)
        while pending:
            pending += (new := [path for path in self._included[pending.pop()] if path not in reached])
            reached.update(new)
        return [self._sources[path] for path in sorted(reached)]

    def read_by_host_files(self) -> list[Source]:
        return self._reached(self._host_paths)

    def mentions(self, pattern: str | re.Pattern[str]) -> bool:
        return any(re.search(pattern, source.code) for source in self.sources)

    @cached_property
    def level_files(self) -> list[str]:
        """Those that ask for NVIDIA's GPU or toolkit."""
        return [one.path for one in self.sources if "CUDA" in one.whole.raw and NVIDIA_LEVEL.search(one.whole.code)]

    @cached_property
    def macros(self) -> set[str]:
        given = {re.split(r"\W", define)[0] for define in self.defines}
        return given | {name for source in self.sources for name in _MACRO.findall(source.code)}

    @cached_property
    def _all_but_functions(self) -> set[str]:
        declared = (found for source in self.sources for found in _DECLARED.finditer(source.statements))
        return self.macros | {found[found.lastindex or 0] for found in declared}

    @cached_property
    def defined(self) -> set[str]:
        """Macros, functions, types, namespaces and constants."""
        return self._all_but_functions | {one.name for source in self.sources for one in source.outline.functions}

    @cached_property
    def _mentions_beyond_definitions(self) -> Counter[str]:
        counts = Counter(word for source in self.sources for word in re.findall(r"\w+", source.code))
        counts.subtract(function.name for source in self.sources for function in source.outline.functions)
        return counts

    def may_call(self, function: Function) -> bool:
        """An operator is called with no mention of its name, so its count is negative."""
        return function.is_kernel or self._mentions_beyond_definitions[function.name] != 0

    def own_names(self) -> list[str]:
        """As in `Context`."""
        names = [name for name in self.defined if name in _ALSO_REWRITTEN or RESPELLED.fullmatch(name)]
        names += filter(TORCH_HELPER.fullmatch, self._all_but_functions)
        names += filter(NVCC_MACRO.fullmatch, (re.split(r"\W", define)[0] for define in self.defines))
        if self.mentions(r"\bcuda_utils\s*\{"):  # It has a copy of torch's header.
            names.append("cuda_utils")
        return sorted([*names, "warpSize"] if "warpSize" in self.macros else names)

    def _is_declared_before(self, name: str, source: Source, offset: int) -> bool:
        declaration = re.compile(
            rf"\btemplate\s*<[^;{{}}()]*>(?:(?!\bstatic\b)[^;{{}}()=])+\b{name}\s*\([^;{{}}]*\)\s*;"
        )
        return any(
            not one.outline.is_in_a_class(found.start()) and (one is not source or found.start() < offset)
            for one in self._reached([source.path])
            if name in one.code
            for found in declaration.finditer(one.statements)
        )

    def declared_templates(self) -> list[str]:
        """As in `Context`. Two static templates of one name stay static, since they may differ."""
        static = [
            (found["name"], source, found.start())
            for source in self.sources
            if "static" in source.code
            for found in STATIC_TEMPLATE.finditer(source.statements)
            if not source.outline.is_in_a_class(found.start())
        ]
        counts = Counter(name for name, _, _ in static)
        return sorted(one[0] for one in static if counts[one[0]] == 1 and self._is_declared_before(*one))
