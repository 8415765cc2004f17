"""The namespaces of a preprocessed file, and which of them a lookup searches. Every doubt gives more of them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

Namespace = tuple[str, ...]
Namespaces = frozenset[Namespace]

_USING = re.compile(r"using\s+namespace\s+([\w\s:]+)")
_ALIAS = re.compile(r"namespace\s+(\w+)\s*=([\w\s:]+)")
_OPENED = re.compile(r"namespace\s+([\w\s:]+)")
_NAME = re.compile(r"\w+")


class Lookup:
    def __init__(
        self, code: str, outside: Iterable[str], known: Iterable[Namespace], inline: Iterable[Namespace]
    ) -> None:
        """`outside` is the code that is not torch's, `known` and `inline` are torch's namespaces."""
        self._known = {(), *(path[: size + 1] for path in known for size in range(len(path)))}
        self._inline = {path[-1] for path in inline}
        self._aliases: dict[str, set[str]] = defaultdict(set)
        for alias, target in _ALIAS.findall(code):
            self._aliases[alias].update(_NAME.findall(target)[-1:])
        self._uses: dict[Namespace, set[Namespace]] = defaultdict(set)
        self.names = {*self._inline, *self._aliases, *(name for path in self._known for name in path)}
        self.within = cache(self._within)
        self.around = cache(self._around)

        text = "\n".join(outside)
        opened = set(_NAME.findall(" ".join(_OPENED.findall(_USING.sub("", text)))))
        self.opened = frozenset(path for path in self._known if opened.issuperset(path))
        """Those in which other code than torch's may stand."""
        used = self.used_in(text)
        for path in self.opened:
            self._uses[path] |= used

    def _called(self, name: str) -> set[Namespace]:
        names, size = {name}, 0
        while size < (size := len(names)):
            names.update(*(self._aliases.get(one, ()) for one in list(names)))
        return {path for path in self._known if path and path[-1] in names}

    def used_in(self, code: str) -> set[Namespace]:
        """By `using namespace`."""
        names = {name for target in _USING.findall(code) for name in _NAME.findall(target)[-1:]}
        return {path for name in names for path in self._called(name)}

    def add_directives(self, namespace: Namespace, code: str) -> None:
        """Before any lookup."""
        self._uses[namespace] |= self.used_in(code)

    def searched(self, namespaces: Iterable[Namespace]) -> Namespaces:
        """With those that their `using namespace` directives lead to."""
        reached, new = set[Namespace](), set(namespaces)
        while new:
            reached |= new
            new = {target for path in new for target in self._uses.get(path, ())} - reached
        return frozenset(reached)

    def _around(self, namespace: Namespace) -> Namespaces:
        """For a plain name in that namespace."""
        return self.searched(namespace[:size] for size in range(len(namespace) + 1))

    def _within(self, outer: Namespaces, name: str) -> Namespaces:
        """For what follows `name::`, where `name` itself is looked for in `outer`."""
        inner = {(*path, name) for path in outer} & self._known
        if name in self._aliases:
            inner |= self._called(name)
        return self.searched(inner | outer if name in self._inline else inner)

    def spelled_with(self, outer: Namespaces, words: set[str]) -> Namespaces:
        """All that code in `outer` could name, or stand in, with these words."""
        names, size = words & self.names, 0
        while size < (size := len(outer)):
            inner = {path for name in names for path in self._within(outer, name)}
            outer = outer.union(*map(self.around, inner))
        return outer
