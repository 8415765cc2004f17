"""The project's native inputs: what an sdist must hold, and what a prebuilt wheel must have been made from."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields

from packaging.specifiers import SpecifierSet

from hipext._config.model import Block, Extension, Override, Project, Table
from hipext._host.files import digest_of, hash_file
from hipext._host.includes import Scanner
from hipext._host.tree import Tree, is_inside
from hipext._plan.flags import is_about_targets
from hipext._plan.layers import base_blocks, blocks_of, holds_anywhere
from hipext._plan.model import OUT
from hipext._plan.options import read_options
from hipext._plan.sources import Files
from hipext._variables import FLAG_VARIABLES

# Digested through the blocks that apply, or checked against the manifest instead.
_NOT_CONTENT = ("where", "cuda", "rocm", "cpu", "overrides", "extensions", "prebuilt", "memory_per_job", "optional")
_PATH_KEYS = ("sources", "exclude", "device_sources", "include_dirs", "system_include_dirs", "library_dirs", "files")


def paths_in(flag: str) -> list[str]:
    """The parts of a flag that could name a file, as in `-Wl,--version-script=exports.map`."""
    return [part for part in flag.replace("=", ",").split(",") if part and not part.startswith("-")]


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


def _block_files(blocks: Sequence[Block], tree: Tree, scanner: Scanner) -> set[str]:
    """Absolute paths."""

    def matching(key: str) -> set[str]:
        where = key.replace("_", "-")
        names = (name for b in blocks for name in Files(tree).matching(getattr(b, key), f"{b.where}.{where}"))
        return {tree.path_of(name) for name in names if not name.startswith(OUT)}

    options = [option for block in blocks for option in read_options(block.flags + block.cxx_flags)]
    folders = [name for block in blocks for name in block.include_dirs + block.system_include_dirs]
    folders += [option.value for option in options if option.name in ("include-path", "system-include")]
    names = [name for name in map(tree.name_of, folders) if not os.path.isabs(name) and not name.startswith(OUT)]
    search = tuple(dict.fromkeys(map(tree.path_of, names)))
    sources = matching("sources") | matching("device_sources")
    words = [word for block in blocks for word in block.link_flags] + [option.value for option in options]
    named = {tree.name_of(part) for word in words for part in paths_in(word)}
    files = {tree.path_of(name) for name in named if not os.path.isabs(name) and os.path.isfile(tree.path_of(name))}
    files |= matching("require_files") | matching("exclude") | set(_generator_files(blocks, tree))
    library_dirs = [tree.name_of(name) for block in blocks for name in block.library_dirs]
    for folder in (name for name in library_dirs if not os.path.isabs(name)):
        for library in (name for block in blocks for name in block.libraries):
            files.update(map(tree.path_of, tree.matches(glob.escape(f"{folder}/lib{library}.") + "*")))
    for folder in search:
        files.update(tree.headers_in(folder, deep=True))
    for folder in {os.path.dirname(source) for source in sources}:
        files.update(tree.headers_in(folder, deep=False))
    for source in sources:
        files |= scanner.closure(source, search).files
    return files


def sdist_files(project: Project, tree: Tree) -> list[str]:
    """For every backend and under every condition. Names outside the project start with `..` or `/`."""
    scanner, files = Scanner(tree), set[str]()
    for extension in project.extensions:
        overrides = project.overrides + extension.overrides
        for backend in extension.backends:
            blocks = base_blocks(project, extension, backend) + blocks_of(overrides, backend)
            files |= _block_files(blocks, tree, scanner)
        for override in overrides:
            names = Files(tree).matching(override.files, f"{override.where}.files")
            files.update(tree.path_of(name) for name in names if not name.startswith(OUT))
    return sorted(os.path.relpath(path, tree.root) for path in files)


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


def _overrides(project: Project, extension: Extension, backend: str, environ: Mapping[str, str]) -> list[Override]:
    overrides = project.overrides + extension.overrides
    return [override for override in overrides if holds_anywhere(override.condition, backend, environ)]


def _file_digests(paths: Iterable[str], tree: Tree) -> dict[str, str]:
    return {os.path.relpath(path, tree.root): hash_file(path) for path in paths}


def inputs_digest(project: Project, tree: Tree, backend: str, environ: Mapping[str, str]) -> str:
    """Needs no compiler. Conditions on versions and targets go in unresolved: the manifest states those."""
    scanner, files, tables = Scanner(tree), set[str](), []
    for extension in project.for_backend(backend):
        overrides = _overrides(project, extension, backend, environ)
        base = base_blocks(project, extension, backend)
        files |= _block_files(base + blocks_of(overrides, backend), tree, scanner)
        tables += [_content(block, tree, per_file=False) for block in base]
        for override in overrides:
            tables += [_content(b, tree, per_file=bool(override.files)) for b in blocks_of([override], backend)]
    variables = {name: environ[name].split() for name in FLAG_VARIABLES if environ.get(name, "").strip()}
    return digest_of(tables, _file_digests(files, tree), variables)
