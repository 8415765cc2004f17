"""Where the compiler finds each of the project's files: in place, or in the staged copy."""

import os
from collections.abc import Iterable, Sequence

from hipext._compile.inputs import Inputs
from hipext._compile.workspace import Workspace
from hipext._sources.tree import Tree, is_inside


class Layout:
    """Each root has two links in the build folder: `.source` to the root itself, and `.staged` to its copy.

    The roots are the project, each folder of generated files, and each folder elsewhere on the machine that the
    project names. The last are roots of their own so that no name depends on where they are.
    """

    def __init__(self, workspace: Workspace, tree: Tree, generated: Iterable[Tree], inputs: Sequence[Inputs]) -> None:
        self._workspace, self._top = workspace, str(tree.root)
        self.roots = [self._top, *dict.fromkeys(str(out.root) for out in generated)]
        for one in inputs:
            options, own = one.unit.options, one.headers.include_dirs + one.headers.system_include_dirs
            folders = [name for name in options.include_dirs + options.system_include_dirs if name in own]
            folders += (os.path.dirname(name) for name in (one.unit.source, *options.forced_includes))
            for folder in filter(os.path.isabs, folders):
                if not is_inside(folder, self.roots):
                    self.roots.append(folder)
        self._numbers = {root: str(index or "") for index, root in enumerate(self.roots)}

    def _link(self, root: str, *, staged: bool) -> str:
        if staged:
            return self._workspace.link(f".staged{self._numbers[root]}", self._workspace.mirror + root, stands_for=root)
        return self._workspace.link(f".source{self._numbers[root]}", root)

    def name_of(self, path: str, *, staged: bool) -> str:
        if not is_inside(path, self.roots):  # The system takes `.source/..` for the parent of the project.
            return f"{self._link(self._top, staged=staged)}/{os.path.relpath(path, os.path.realpath(self._top))}"
        root = max((root for root in self.roots if is_inside(path, [root])), key=len)
        return os.path.join(self._link(root, staged=staged), path[len(root) :].lstrip("/")).rstrip("/")

    def prefix_maps(self, *, debug: bool, with_lines: bool) -> list[str]:
        """`__FILE__` starts at the project, but for a debug build. Line tables always get real paths."""
        real = [
            f".{kind}{self._numbers[root]}/={os.path.join(root, '')}"
            for root in self.roots
            for kind in ("source", "staged")
        ]
        if debug:
            maps = [f"-ffile-prefix-map={pair}" for pair in real]
        elif with_lines:
            maps = ["-fmacro-prefix-map=.source/=", "-fmacro-prefix-map=.staged/="]
            maps += [f"-fdebug-prefix-map={pair}" for pair in real]
        else:
            return ["-ffile-prefix-map=.source/=", "-ffile-prefix-map=.staged/="]
        return maps + self._workspace.debug_prefix_maps()
