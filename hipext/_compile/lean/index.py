"""torch's declarations in one preprocessed file, by name."""

from collections import defaultdict

from hipext._compile.lean.declarations import Declaration, Reader
from hipext._compile.lean.namespaces import Lookup, Namespace
from hipext._compile.lean.preprocessed import Preprocessed


class Index:
    def __init__(self, source: Preprocessed) -> None:
        self._code, self._reader = source.code, Reader(source.code)
        self._members: dict[Declaration, list[Declaration]] = {}
        self.top = [one for start, end in source.torch for one in self._reader.read(start, end)]
        """Those that stand in no class, in their order."""
        self.declared: dict[str, dict[Namespace, list[Declaration]]] = defaultdict(dict)
        self.defined_outside: dict[Declaration, list[Declaration]] = defaultdict(list)
        """By the class that they are members of."""
        outside = [source.code[start:end] for start, end in source.outside]
        self.lookup = Lookup(source.code, outside, self._reader.namespaces, self._reader.inline_namespaces)
        for one in self.top:
            if source.has_outside_code(one.start, one.end):
                one.kind = "other"
            if one.kind != "other":
                self._add(one)
            elif "namespace" in one.head:
                self.lookup.add_directives(one.scope, one.head)

    def _add(self, declaration: Declaration) -> None:
        owners = list(declaration.qualifiers)
        while owners and (*declaration.scope, owners[0]) in self._reader.namespaces:
            declaration.scope += (owners.pop(0),)
        if not owners:
            for name in declaration.names:
                self.declared[name].setdefault(declaration.scope, []).append(declaration)
            return
        namesakes = self.declared.get(owners[0], {}).get(declaration.scope, [])
        if not (classes := [one for one in namesakes if one.defines_a_class]):
            declaration.kind = "other"
        for owner in classes:
            self.defined_outside[owner].append(declaration)

    def members_of(self, owner: Declaration) -> list[Declaration]:
        if owner not in self._members:
            end = self._code.rindex("}", owner.body, owner.end)
            self._members[owner] = list(self._reader.read(owner.body + 1, end, owner.scope, owner.names[0]))
        return self._members[owner]
