"""What a package's Python file is about, read without running it. Comments and prose do not count."""

import ast
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_ROCM_NAME = re.compile(r"(^|_)(rocm|hip|hipcc|hipify|hipext)(_|$)", re.IGNORECASE)
_ROCM_STRING = re.compile(r"^hip$|rocm|hipcc|hipconfig|^HIP_(HOME|PATH|PLATFORM)$", re.IGNORECASE)
_HIPCC_COMMAND = re.compile(r"(hipcc|hipconfig)($| +-)")


@dataclass(frozen=True)
class Script:
    names: frozenset[str] = frozenset()
    """Its variables, attributes and imports."""
    words: frozenset[str] = frozenset()
    """Its strings that are one word, as the names of variables, programs and files are."""
    imports: frozenset[str] = frozenset()
    setup_requires: tuple[str, ...] = ()
    name: str = ""
    """That of its package, where `setup` is given a plain string."""
    runs_hipcc: bool = False
    """Whether one of its strings is a command that starts with `hipcc` or `hipconfig`."""

    @property
    def asks_about_rocm(self) -> bool:
        # A macro that it defines, or a link to a page, is no question.
        words = (word for word in self.words if not word.startswith(("-D", "-U", "http")))
        return any(map(_ROCM_NAME.search, self.names)) or any(map(_ROCM_STRING.search, words))

    @property
    def uses_builder(self) -> bool:
        return "cpp_extension" in self.names

    @property
    def compiles_when_run(self) -> bool:
        return self.uses_builder and not self.names.isdisjoint(["load", "load_inline", "_jit_compile"])


def parse_script(source: str | bytes) -> Script:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return Script()
    names, words, imports = set(), set(), set()
    setup_requires: list[str] = []
    runs_hipcc, own_name = False, ""
    for node in ast.walk(tree):
        match node:
            case ast.Name(name) | ast.Attribute(_, name):
                names.add(name)
            case ast.Import(aliases):
                imports |= {alias.name for alias in aliases}
            case ast.ImportFrom(module, aliases):
                imports |= {module or "", *(f"{module}.{alias.name}" for alias in aliases)}
            case ast.Constant(str(text)):
                runs_hipcc |= bool(_HIPCC_COMMAND.match(text))
                if len(text.split()) == 1:
                    words.add(text)
            case ast.Call(ast.Name("setup") | ast.Attribute(_, "setup"), _, keywords):
                given = (one.value for one in keywords if one.arg == "name")
                own_name = next((str(one.value) for one in given if isinstance(one, ast.Constant)), own_name)
            case ast.keyword("setup_requires", ast.List() | ast.Tuple() as value):
                with suppress(ValueError):
                    setup_requires += map(str, ast.literal_eval(value))
    names |= {part for module in imports for part in module.split(".")}
    return Script(frozenset(names), frozenset(words), frozenset(imports), tuple(setup_requires), own_name, runs_hipcc)


def _contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def read_if_builder(path: Path) -> Script:
    """Only a file that names torch's builder is parsed."""
    source = _contents(path)
    return parse_script(source) if b"cpp_extension" in source else Script()


@cache
def read_setup_script(path: Path) -> Script:
    """With the modules that it imports from its own folder."""
    own = parse_script(_contents(path))
    stems = [path.parent.joinpath(*module.split(".")) for module in own.imports if module]
    scripts = [own, *(parse_script(_contents(Path(f"{stem}.py"))) for stem in stems)]
    return Script(
        names=frozenset(name for script in scripts for name in script.names),
        words=frozenset(word for script in scripts for word in script.words),
        imports=own.imports,
        setup_requires=own.setup_requires,
        name=own.name,
        runs_hipcc=any(script.runs_hipcc for script in scripts),
    )
