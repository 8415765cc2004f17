"""The files and folders that a compiler's or linker's flags name."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path

from hipext._plan.options import Option, parse_command

C_AS_CXX = "-xc++"
"""torch's builder compiles `.c` files as C++, and gives their functions C++'s names."""
HEADER_FOLDERS = ("-I", "-isystem", "-iquote", "-idirafter")
FORCED_HEADERS = ("-include", "-imacros")
_FOLDERS = (*HEADER_FOLDERS, "-L")
_NEVER_PATHS = ("-D", "-U", "-l", "-soname", "-h")
_TO_THE_HOST = ("-Xcompiler", "--compiler-options")
_FORWARDERS = ("-Xlinker", "-Xpreprocessor", *_TO_THE_HOST)
_ONE_BY_ONE = {"-Wl,": "-Xlinker", "-Wp,": "-Xpreprocessor"}
_FORWARDED = re.compile(r"-W[lp],|-Xcompiler=|--compiler-options=")


def paths_in(flag: str) -> list[str]:
    """The parts of a flag that could name a file, as in `-Wl,--version-script=exports.map`."""
    return [part for part in flag.replace("=", ",").split(",") if part and not part.startswith("-")]


def host_words(value: str) -> list[str]:
    """nvcc cuts the value of `-Xcompiler` at commas, and its shell at spaces. Quoted text is left to them."""
    return value.split(",") if re.search(r"""['"\\]""", value) else re.findall(r"[^\s,]+", value)


def _unwrapped(words: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Each word as a wrapper and the words inside it: `-Wl,-L,lib` is `-Wl,` around `-L` and `lib`."""
    for previous, word in pairwise(["", *words]):
        if word in _FORWARDERS:
            yield word, []
        elif forwarded := _FORWARDED.match(word):
            value = word[forwarded.end() :]
            yield forwarded[0], value.split(",") if forwarded[0] in _ONE_BY_ONE else host_words(value)
        else:
            yield "", host_words(word) if previous in _TO_THE_HOST else [word]


def _inner_options(words: Iterable[str]) -> Iterator[Option]:
    return parse_command(word for _, inner in _unwrapped(words) for word in inner)


def operands(words: Iterable[str], flags: Sequence[str]) -> list[str]:
    """The values of those options, whether written `-Ia`, `-I a`, `-Wp,-I,a` or in a response file."""
    return [option.value for option in _inner_options(_with_response_files(words, set())) if option.flag in flags]


def rooted(words: Iterable[str], root: str) -> list[str]:
    """With relative paths made absolute, since the tools run in the build folder."""
    words = list(words)
    tokens = (token for option in _inner_options(words) for token in _rooted_tokens(option, root))
    return [
        word for wrapper, inner in _unwrapped(words) for word in _wrapped(wrapper, list(islice(tokens, len(inner))))
    ]


def _wrapped(wrapper: str, inner: list[str]) -> list[str]:
    if wrapper in _ONE_BY_ONE and any("," in word for word in inner):  # It comes from the project's own path.
        return [word for one in inner for word in (_ONE_BY_ONE[wrapper], one)]
    return [wrapper + ",".join(inner)]


def _rooted_tokens(option: Option, root: str) -> list[str]:
    *head, last = option.tokens
    if option.flag in _FOLDERS:
        return [*head, last.removesuffix(option.value) + os.path.join(root, option.value)]
    prefix = last.removesuffix(option.value) if option.is_host_only else _prefix_of_a_path(last)
    path = os.path.join(root, last.removeprefix(prefix))
    return [*head, prefix + path if option.flag not in _NEVER_PATHS and os.path.isfile(path) else last]


def _prefix_of_a_path(word: str) -> str:
    """A file is named as `@FILE`, as `--option=FILE`, or by itself."""
    if word.startswith("@"):
        return "@"
    if word.startswith("-"):
        option, equals, _ = word.partition("=")
        return option + equals
    return ""


def _with_response_files(words: Iterable[str], seen: set[str]) -> Iterator[str]:
    for word in words:
        yield word
        for path in (part[1:] for part in (word, *paths_in(word)) if part.startswith("@/")):
            if path not in seen and os.path.isfile(path):
                seen.add(path)
                with suppress(ValueError):  # The compiler will say what is wrong with it.
                    yield from _with_response_files(shlex.split(os.fsdecode(Path(path).read_bytes())), seen)


def named_files(words: Iterable[str]) -> list[str]:
    """In `rooted` flags: objects, archives, linker scripts, response files, plug-ins, profiles and the like."""
    words = (word for word in _with_response_files(words, set()) if not word.startswith("-D"))
    parts = (part.removeprefix("@") for word in words for part in (word, *paths_in(word)))
    return [path for path in dict.fromkeys(parts) if os.path.isabs(path) and os.path.isfile(path)]


def library_candidates(words: Sequence[str], folders: Iterable[str] = ()) -> list[str]:
    """Every path at which the linker may look for the `-l` libraries of `rooted` flags, taken or not."""
    names = [
        file
        for name in operands(words, ["-l"])
        for file in ([name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"])
    ]
    searched = [*operands(words, ["-L"]), *folders]
    return list(dict.fromkeys(os.path.normpath(os.path.join(folder, name)) for folder in searched for name in names))
