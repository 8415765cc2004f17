"""From a file's options to where its compiler looks for headers, and so to all that it can read."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hipext._plan.ambient import Ambient
from hipext._plan.flag_paths import FORCED_HEADERS, HEADER_FOLDERS, operands, rooted
from hipext._plan.model import OUT, Language, Options
from hipext._sources.includes import Closure, IncludeGraph, SearchPath
from hipext._sources.scanner import Scanner
from hipext._sources.tree import Tree, is_inside


@dataclass(frozen=True)
class Headers:
    """Paths are absolute."""

    include_dirs: tuple[str, ...]
    system_include_dirs: tuple[str, ...]
    foreign_dirs: tuple[str, ...]
    """Folders of torch, the toolkit or Python that the project names. They are never scanned or staged."""
    forced_includes: tuple[str, ...]
    """The project's `-include` files. A bare name where no folder of the project holds one."""
    read_first: tuple[str, ...]
    """The files that any flag or variable forces in."""
    graph: IncludeGraph

    def closure(self, source: str, more: Iterable[str] = ()) -> Closure:
        return self.graph.closure([*self.read_first, source, *more])


def locate(name: str, tree: Tree, generated: Tree | None) -> str:
    return generated.path_of(f".{name.removeprefix(OUT)}") if generated and name.startswith(OUT) else tree.path_of(name)


class Predictor:
    """Rebuilds, staging, sdists, the prebuilt lookup and `hipext check` all ask this."""

    def __init__(self, scanner: Scanner, foreign: Sequence[str | Path] = (), ambient: Ambient | None = None) -> None:
        self.scanner, self._foreign = scanner, foreign
        self.ambient = ambient or Ambient({}, str(scanner.tree.root))
        self.graph = cache(lambda search, compiled: IncludeGraph(scanner, search, compiled))

    def headers(
        self, options: Options, language: Language, compiled: frozenset[str], generated: Tree | None = None
    ) -> Headers:
        """`compiled` has all the sources of the extension."""
        scanner, tree = self.scanner, self.scanner.tree
        named = [
            [locate(name, tree, generated) for name in names]
            for names in (options.include_dirs, options.system_include_dirs)
        ]
        theirs = tuple(dict.fromkeys(path for paths in named for path in paths if is_inside(path, self._foreign)))
        own, system = (tuple(path for path in paths if path not in theirs) for paths in named)
        flags = rooted(options.flags, str(tree.root))
        unusual = map(tree.path_of, [*operands(flags, HEADER_FOLDERS), *self.ambient.header_folders(language)])
        others = tuple(path for path in unusual if path not in own + system and not is_inside(path, self._foreign))
        outside = tuple(path for path in others if not is_inside(path, [tree.root]))
        search = SearchPath(tuple(dict.fromkeys(own + system + others)), outside)

        def find(name: str) -> str | None:
            return scanner.resolve(locate(name, tree, generated), ["/"]) or scanner.resolve(name, search.folders)

        forced = tuple(find(name) or name for name in options.forced_includes)
        more = map(find, [*operands(flags, FORCED_HEADERS), *self.ambient.forced_headers(language)])
        read_first = (*filter(os.path.isabs, forced), *filter(None, more))
        existing = tuple(path for path in read_first if os.path.isfile(path))
        return Headers(own, system, theirs, forced, existing, self.graph(search, compiled))
