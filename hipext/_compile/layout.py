"""Where the compiler finds each of the project's files: in place, or in the staged copy."""

import os
from collections.abc import Iterable, Sequence

from hipext._compile.inputs import Inputs
from hipext._compile.workspace import Workspace
from hipext._host.tree import Tree, is_inside


class Layout:
    """Files are grouped under a few roots, each wide enough that no `../` leads out of it."""

    def __init__(self, workspace: Workspace, tree: Tree, generated: Iterable[Tree], inputs: Sequence[Inputs]) -> None:
        self._workspace = workspace
        self._roots = [str(tree.root), *dict.fromkeys(str(out.root) for out in generated)]
        named = dict.fromkeys(
            name for one in inputs for name in (*one.unit.options.include_dirs, *one.unit.options.system_include_dirs)
        )
        folders = dict.fromkeys(folder for one in inputs for folder in one.include_dirs + one.system_include_dirs)
        # A folder elsewhere on the machine is a root of its own, so that the project's names do not depend on it.
        self._roots += [name for name in named if name in folders and not is_inside(name, [tree.root])]
        for folder in [*folders, *sorted({os.path.dirname(path) for one in inputs for path in one.closure.files})]:
            if not is_inside(folder, self._roots):
                nearest = max(self._roots, key=lambda root: len(os.path.commonpath([root, folder])))
                self._roots[self._roots.index(nearest)] = os.path.commonpath([nearest, folder])
        self._names: dict[str, tuple[str, str]] = {}
        for index, root in enumerate(dict.fromkeys(self._roots)):
            self._names[root] = (workspace.link(f".source{index or ''}", root), f".staged{index or ''}")
            workspace.stands_for(self._names[root][1], root)

    def name_of(self, path: str, *, staged: bool) -> str:
        root = max((root for root in self._names if is_inside(path, [root])), key=len)
        return os.path.normpath(os.path.join(self._names[root][staged], path[len(root) :].lstrip("/")))

    def prefix_maps(self, *, absolute: bool) -> list[str]:
        """For `__FILE__`, and for a debugger, which needs the real path."""
        roots = self._names if absolute else {self._roots[0]: self._names[self._roots[0]]}
        return [
            f"-ffile-prefix-map={name}/={os.path.join(root, '') if absolute else ''}"
            for root, names in roots.items()
            for name in names
        ]
