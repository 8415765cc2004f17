"""The project's native files, predicted from its tables alone: what an sdist must hold, and a prebuilt wheel match."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hipext._config.model import Block, Project
from hipext._plan.flag_paths import library_candidates, named_files, paths_in, rooted
from hipext._plan.flags import path_options
from hipext._plan.headers import Headers, Predictor
from hipext._plan.layers import base_blocks, blocks_of
from hipext._plan.model import OUT, Language
from hipext._plan.options import read_options
from hipext._plan.sources import LANGUAGES, Files, files_before_generators
from hipext._sources.includes import IncludeGraph, SearchPath
from hipext._sources.scanner import Scanner
from hipext._sources.tree import Tree, is_inside
from hipext._system.files import read_bytes

_INCBIN_NAME = re.compile(rb'\.incbin\s+\\?"(?:[^"\n]*/)?([\w.+-]+)\\?"')


def _generator_files(blocks: Sequence[Block], tree: Tree) -> Iterator[str]:
    for word in (word for block in blocks for command in block.generate for word in command):
        module = word.replace(".", "/")
        for path in map(tree.path_of, [*paths_in(word), f"{module}.py", f"{module}/__main__.py"]):
            if os.path.isfile(path) and is_inside(path, [tree.root]):
                yield path
                # A script's helpers and templates lie beside it. At the top, only helpers can be told apart.
                folder = tree.name_of(os.path.dirname(path))
                beside = tree.matches("*.py") if folder == "." else tree.matches(f"{glob.escape(folder)}/**")
                made = (".pyc", ".so", "_hipext.py", "_version.py")
                yield from (tree.path_of(name) for name in beside if not name.endswith(made))


def _matching(blocks: Sequence[Block], tree: Tree, key: str) -> set[str]:
    files = Files(tree) if key == "require_files" else files_before_generators(tree, blocks)
    where = key.replace("_", "-")
    names = (name for block in blocks for name in files.matching(getattr(block, key), f"{block.where}.{where}"))
    return set(filter(os.path.isfile, (tree.path_of(name) for name in names if not name.startswith(OUT))))


def _in_project(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in names if not os.path.isabs(name) and not name.startswith(OUT))


def digested_files(blocks: Sequence[Block], predictor: Predictor) -> set[str]:
    """Those that go into a manifest's `inputs`. Stored wheels hold that digest, so this choice never changes."""
    tree = predictor.scanner.tree
    options = [option for block in blocks for option in read_options(block.flags + block.cxx_flags)]
    folders = [name for block in blocks for name in block.include_dirs + block.system_include_dirs]
    folders += [option.value for option in options if option.name in ("include-path", "system-include")]
    search = tuple(dict.fromkeys(map(tree.path_of, _in_project([tree.name_of(name) for name in folders]))))
    sources = _matching(blocks, tree, "sources") | _matching(blocks, tree, "device_sources")
    words = [word for block in blocks for word in block.link_flags]
    words += [option.value for option in options if not option.is_host_only]
    named = {tree.name_of(part) for word in words for part in paths_in(word)}
    files = {tree.path_of(name) for name in named if not os.path.isabs(name) and os.path.isfile(tree.path_of(name))}
    files |= _matching(blocks, tree, "require_files") | _matching(blocks, tree, "exclude")
    files.update(_generator_files(blocks, tree))
    for folder in _in_project([tree.name_of(name) for block in blocks for name in block.library_dirs]):
        for library in (name for block in blocks for name in block.libraries):
            files.update(map(tree.path_of, tree.matches(glob.escape(f"{folder}/lib{library}.") + "*")))
    for folder in search:
        files.update(tree.headers_in(folder, deep=True))
    for folder in {os.path.dirname(source) for source in sources}:
        files.update(tree.headers_in(folder, deep=False))
    return files | predictor.graph(SearchPath(search), frozenset(sources)).files(sources, plain=True)


def headers_of(
    blocks: Sequence[Block],
    language: Language,
    predictor: Predictor,
    sources: frozenset[str],
    choose: Callable[[Sequence[str]], tuple[str, ...]] = _in_project,
) -> Headers:
    """By default only in the project's own folders: those elsewhere on this machine are not there for another."""
    options = path_options(blocks, language, Files(predictor.scanner.tree, strict=False))
    chosen = replace(
        options,
        include_dirs=choose(options.include_dirs),
        system_include_dirs=choose(options.system_include_dirs),
        forced_includes=choose(options.forced_includes),
    )
    return predictor.headers(chosen, language, sources)


def _closures(
    blocks: Sequence[Block], predictor: Predictor, choose: Callable[[Sequence[str]], tuple[str, ...]] = _in_project
) -> Iterator[tuple[IncludeGraph, list[str]]]:
    """For each language, with the roots of all that its files can read."""
    tree = predictor.scanner.tree
    for_device = _matching(blocks, tree, "device_sources")
    sources = frozenset(_matching(blocks, tree, "sources") | for_device)
    for_device.update(source for source in sources if LANGUAGES.get(os.path.splitext(source)[1]) == "device")
    roots: dict[Language, set[str]] = {"device": for_device, "c++": set(sources - for_device)}
    for language, own in roots.items():
        headers = headers_of(blocks, language, predictor, sources, choose)
        generated = headers.graph.anything() if any(block.generate for block in blocks) else []
        yield headers.graph, [*own, *headers.read_first, *generated]


def compiled_files(blocks: Sequence[Block], predictor: Predictor) -> set[str]:
    """With `digested_files` and `linked_files`, the absolute paths of all that a build can read in the project."""
    reached = ((graph, path) for graph, roots in _closures(blocks, predictor) for path in graph.files(roots))
    return {path for graph, path in reached if not is_inside(path, graph.search.ambient)}


def _link_words(blocks: Sequence[Block], tree: Tree) -> list[str]:
    words = [word for block in blocks for word in block.link_flags]
    words += [f"-L{name}" for block in blocks for name in block.library_dirs]
    words += [f"-l{name}" for block in blocks for name in block.libraries]
    return rooted(words, str(tree.root))


def _files_of_link(words: Sequence[str]) -> Iterator[str]:
    return filter(os.path.isfile, [*library_candidates(words), *map(os.path.normpath, named_files(words))])


def linked_files(blocks: Sequence[Block], tree: Tree) -> set[str]:
    words = _link_words(blocks, tree)
    # Before `..` is folded away, a path that was given as relative still starts at the root.
    folders = [word[2:] for word in words if word.startswith(f"-L{tree.root}/")]
    near = [str(tree.root), *map(os.path.normpath, folders)]
    return {path for path in _files_of_link(words) if is_inside(path, near)}


def outside_files(blocks: Sequence[Block], predictor: Predictor, is_installed: Callable[[str], bool]) -> set[str]:
    """What a build can read in folders elsewhere on this machine. A shared library gives a binary none of its bytes."""

    def choose(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(n for n in names if not n.startswith(OUT) and not (os.path.isabs(n) and is_installed(n)))

    tree, ambient = predictor.scanner.tree, predictor.ambient
    words = [*_link_words(blocks, tree), *ambient.link_flags]
    words += [f"-L{folder}" for folder in ambient.search_path("LIBRARY_PATH")]
    flags = [token for block in blocks for one in read_options(block.flags + block.cxx_flags) for token in one.tokens]
    named = [*_files_of_link(words), *named_files([*rooted(flags, str(tree.root)), *ambient.all_flags("c++")])]
    # A program that a flag names, such as a host compiler, is not an input.
    linked = [path for path in named if ".so" not in Path(path).suffixes and Path(path).parent.name != "bin"]
    reached = [path for graph, roots in _closures(blocks, predictor, choose) for path in graph.files(roots)]
    return {path for path in linked + reached if not is_inside(path, [tree.root]) and not is_installed(path)}


def has_unseen_files(blocks: Sequence[Block], compiled: set[str], scanner: Scanner) -> bool:
    """With `require-files`, the project says what its `.incbin` reads. A name in the source must be there."""
    listed = {os.fsencode(os.path.basename(path)) for path in _matching(blocks, scanner.tree, "require_files")}
    readers = (path for path in compiled if scanner.scan(path).has_unseen_files)
    return any(not listed or not listed.issuperset(_INCBIN_NAME.findall(read_bytes(path))) for path in readers)


def sdist_files(project: Project, predictor: Predictor) -> list[str]:
    """For every backend and under every condition. Names outside the project start with `..`."""
    tree, files = predictor.scanner.tree, set[str]()
    for extension in project.extensions:
        overrides = project.overrides + extension.overrides
        for backend in extension.backends:
            blocks = base_blocks(project, extension, backend) + blocks_of(overrides, backend)
            files |= digested_files(blocks, predictor) | compiled_files(blocks, predictor) | linked_files(blocks, tree)
        for override in overrides:
            names = files_before_generators(tree, blocks).matching(override.files, f"{override.where}.files")
            files.update(filter(os.path.isfile, map(tree.path_of, names)))
    return sorted(map(tree.relative, files))
