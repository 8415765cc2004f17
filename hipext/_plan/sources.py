"""Which files an extension compiles, and with which compiler."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hipext._config.model import Block
from hipext._errors import HipextError
from hipext._plan.flag_paths import C_AS_CXX
from hipext._plan.model import OUT, Language
from hipext._plan.packages import PACKAGE, package_folder
from hipext._sources.tree import HEADER_SUFFIXES, Tree

LANGUAGES: dict[str, Language] = {
    **dict.fromkeys([".cpp", ".cc", ".cxx", ".c++", ".C"], "c++"),
    **dict.fromkeys([".cu", ".hip"], "device"),
    ".c": "c",
}


@dataclass(frozen=True)
class Files:
    """The tree as one extension sees it. Until its generators have run, an `{out}` pattern stands for itself."""

    tree: Tree
    generated: Tree | None = None
    strict: bool = True
    """Otherwise a pattern or folder that is not there stands for itself too: a generator may yet write it."""

    def matching(self, patterns: Iterable[str], where: str) -> list[str]:
        names: list[str] = []
        for pattern in patterns:
            if not pattern.startswith(f"{OUT}/"):
                names += self.tree.files(pattern, where) if self.strict else self.tree.matches(pattern) or [pattern]
            elif self.generated:
                found = self.generated.files(pattern.removeprefix(f"{OUT}/"), f"{where}, in the generated files")
                names += [f"{OUT}/{name}" for name in found]
            else:
                names.append(pattern)
        return names

    def folders(self, names: Iterable[str], where: str) -> list[str]:
        return [self._folder(name, where) for name in names]

    def _folder(self, name: str, where: str) -> str:
        if not self.strict or name.startswith(OUT):
            return self.name_of(name)
        if name.startswith(PACKAGE):
            return package_folder(name, where)
        return self.tree.folder(self._followed(name), where)

    def name_of(self, path: str) -> str:
        return path if path.startswith(OUT) else self.tree.name_of(self._followed(path))

    def _followed(self, name: str) -> str:
        """After a link, `..` leads to the parent of what the link points at, so it cannot be folded away."""
        if ".." not in name:
            return name
        real = os.path.realpath(self.tree.root / name)
        return name if real == os.path.realpath(self.tree.path_of(name)) else real


def files_before_generators(tree: Tree, blocks: Iterable[Block]) -> Files:
    return Files(tree, strict=not any(block.generate for block in blocks))


def choose_sources(blocks: Sequence[Block], files: Files, backend: str) -> dict[str, Language]:
    for block in blocks:
        Files(files.tree, files.generated).matching(block.require_files, f"{block.where}.require-files")
    excluded = {name for block in blocks for name in files.matching(block.exclude, f"{block.where}.exclude")}
    for_device = dict.fromkeys(
        name for block in blocks for name in files.matching(block.device_sources, f"{block.where}.device-sources")
    )
    sources: dict[str, Language] = {}
    for block in blocks:
        for name in files.matching(block.sources, f"{block.where}.sources"):
            if name not in excluded and name not in for_device and not name.endswith(HEADER_SUFFIXES):
                sources[name] = _language(name, backend, f"{block.where}.sources")
    if any(C_AS_CXX in block.cxx_flags for block in blocks):
        sources = {name: "c++" if language == "c" else language for name, language in sources.items()}
    sources |= {name: "device" for name in for_device if name not in excluded}
    return {name: language for name, language in sources.items() if language != "device" or backend != "cpu"}


def _language(name: str, backend: str, where: str) -> Language:
    suffix = os.path.splitext(name)[1]
    if suffix == ".hip" and backend == "cuda":
        raise HipextError(f"{where}: {name} is HIP, which nvcc cannot compile. Move it to rocm.sources.")
    if suffix in LANGUAGES:
        return LANGUAGES[suffix]
    if name.endswith("*"):
        return "device"  # Not generated yet, and may hold kernels.
    raise HipextError(f"{where}: {name} is not a source ({', '.join(LANGUAGES)}). Narrow the glob, or exclude it.")
