"""What a wheel's binaries were made from, in a form that another checkout can be compared with."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields

from packaging.specifiers import SpecifierSet

from hipext._config.model import Block, Project, Table
from hipext._errors import HipextError
from hipext._plan.flags import is_about_targets
from hipext._plan.headers import Predictor
from hipext._plan.layers import base_blocks, blocks_of, holds_anywhere
from hipext._plan.options import read_options
from hipext._plan.packages import PACKAGE, package_folder
from hipext._plan.project_files import compiled_files, digested_files, has_unseen_files, linked_files, outside_files
from hipext._sources.scanner import Scanner
from hipext._sources.tree import Tree
from hipext._system.files import digest_of
from hipext._variables import FLAG_VARIABLES

# Digested through the blocks that apply, or checked against the manifest instead.
_NOT_CONTENT = (
    *("where", "cuda", "rocm", "cpu", "overrides", "extensions"),
    *("prebuilt", "memory_per_job", "optional", "allow_undefined_symbols"),
)
_PATH_KEYS = ("sources", "exclude", "device_sources", "include_dirs", "system_include_dirs", "library_dirs", "files")


@dataclass(frozen=True)
class NativeInputs:
    """Files go by their names from the project's folder, each with its SHA-256."""

    digest: str
    """A manifest's `inputs`: the tables, the flag variables and the `digested` files."""
    digested: dict[str, str]
    undigested: dict[str, str]
    """The other files that a build is predicted to read."""
    outside: frozenset[str] = frozenset()
    """`SHA-256 NAME` of each header, archive and the like that an absolute path or a variable leads to.

    Another machine may have it elsewhere, or not at all.
    """
    has_unseen_files: bool = False

    def hash_of(self, name: str, default: str) -> str:
        return self.digested.get(name) or self.undigested.get(name, default)


def _content(table: Table, tree: Tree, *, per_file: bool) -> dict[str, object]:
    """What a table says, in a form that does not depend on where the project lies."""
    content: dict[str, object] = {}
    for item in fields(table):
        value = getattr(table, item.name)
        if value == item.default or (isinstance(table, Block) and item.name in _NOT_CONTENT) or item.name == "where":
            continue
        if item.name in ("archs", "needs") and not per_file:
            continue
        if item.name == "flags":
            options = [o for o in read_options(value) if o.name != "threads" and (per_file or not is_about_targets(o))]
            value = [token for option in options for token in option.tokens]
        if item.name in _PATH_KEYS:
            # setup.py globs in directory order, and names folders of the machine that builds.
            names = [name for name in map(tree.name_of, value) if not os.path.isabs(name)]
            value = names if item.name.endswith("dirs") else sorted(names)
        elif isinstance(value, Table):
            value = _content(value, tree, per_file=True)
        elif isinstance(value, SpecifierSet):
            value = sorted(map(str, value))
        elif isinstance(value, list | tuple):
            value = [str(word).replace(f"{tree.root}/", "") for word in value]
        content[item.name] = value
    return content


def _package_headers(blocks: Sequence[Block], scanner: Scanner) -> list[dict[str, object]]:
    """Another release of a build requirement has other headers, and so makes another binary."""
    contents: list[dict[str, object]] = []
    for block in blocks:
        for name in block.include_dirs + block.system_include_dirs:
            if not name.startswith(PACKAGE):
                continue
            try:
                folder = package_folder(name, block.where)
            except HipextError:
                continue  # Planning has found every package that this build needs.
            headers = scanner.tree.headers_in(folder, deep=True)
            contents.append({os.path.relpath(path, folder): scanner.snapshot.sha256(path) for path in headers})
    return contents


def native_inputs(
    project: Project,
    predictor: Predictor,
    backend: str,
    environ: Mapping[str, str],
    is_installed: Callable[[str], bool] = lambda _: False,
) -> NativeInputs:
    """Needs no compiler. Conditions on versions and targets go in unresolved: the manifest states those."""
    tree, snapshot = predictor.scanner.tree, predictor.scanner.snapshot
    digested, predicted, tables = set[str](), set[str](), []
    outside, is_unseen = set[str](), False
    for extension in project.for_backend(backend):
        overrides = [
            o for o in project.overrides + extension.overrides if holds_anywhere(o.condition, backend, environ)
        ]
        base = base_blocks(project, extension, backend)
        blocks = base + blocks_of(overrides, backend)
        digested |= digested_files(blocks, predictor)
        compiled = compiled_files(blocks, predictor)
        predicted |= compiled | linked_files(blocks, tree)
        outside |= outside_files(blocks, predictor, is_installed)
        is_unseen |= has_unseen_files(blocks, compiled, predictor.scanner)
        tables += _package_headers(blocks, predictor.scanner)
        tables += [_content(block, tree, per_file=False) for block in base]
        for override in overrides:
            tables += [_content(b, tree, per_file=bool(override.files)) for b in blocks_of([override], backend)]
    variables = {name: environ[name].split() for name in FLAG_VARIABLES if environ.get(name, "").strip()}
    hashes = {tree.relative(path): snapshot.sha256(path) for path in digested}
    others = {tree.relative(path): snapshot.sha256(path) for path in predicted - digested}
    entries = (f"{snapshot.sha256(path)} {os.path.basename(path)}" for path in outside - digested - predicted)
    return NativeInputs(digest_of(tables, hashes, variables), hashes, others, frozenset(entries), is_unseen)
