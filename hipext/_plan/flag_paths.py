"""The files and folders that a compiler's or linker's flags name."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

C_AS_CXX = "-xc++"
"""torch's builder compiles `.c` files as C++, and gives their functions C++'s names."""
HEADER_FOLDERS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
FORCED_HEADERS = ("-include", "-imacros", "--pre-include")
_FOLDERS = (*HEADER_FOLDERS, "-L")
_FORWARDED = re.compile(r"-W[lp],|-Xcompiler=|--compiler-options=")


def paths_in(flag: str) -> list[str]:
    """The parts of a flag that could name a file, as in `-Wl,--version-script=exports.map`."""
    return [part for part in flag.replace("=", ",").split(",") if part and not part.startswith("-")]


def _unwrapped(words: Iterable[str]) -> Iterator[str]:
    for word in words:
        if forwarded := _FORWARDED.match(word):
            yield from word[forwarded.end() :].split(",")
        elif word not in ("-Xlinker", "-Xcompiler", "-Xpreprocessor", "--compiler-options"):
            yield word


def operands(words: Iterable[str], options: Sequence[str]) -> list[str]:
    """The values of those options, whether written `-Ia`, `-I a` or `-Wp,-I,a`."""
    values, expected = [], False
    for word in _unwrapped(words):
        if expected:
            values.append(word)
        elif option := next((option for option in options if word.startswith(option) and word != option), None):
            values.append(word.removeprefix(option).removeprefix("="))
        expected = not expected and word in options
    return values


def rooted(words: Iterable[str], root: str) -> list[str]:
    """With relative paths made absolute, since the tools run in the build folder."""
    results, previous = [], ""
    for word in words:
        if word.startswith(("-Wl,", "-Wp,")):
            results.append(",".join([word[:3], *rooted(word[4:].split(","), root)]))
        elif word == "-Xlinker":
            results.append(word)
            continue
        else:
            results.append(_rooted_word(word, previous, root))
        previous = word
    return results


def _rooted_word(word: str, previous: str, root: str) -> str:
    if previous in _FOLDERS:
        return os.path.join(root, word)
    if option := next((option for option in _FOLDERS if word.startswith(option) and word != option), None):
        joint = "=" if option.startswith("--") else ""
        return option + joint + os.path.join(root, word.removeprefix(option).removeprefix("="))
    if word.startswith(("-D", "-U")) or previous in ("-D", "-U", "-l", "-soname", "-h"):
        return word
    prefix = _prefix_of_a_path(word)
    path = os.path.join(root, word.removeprefix(prefix))
    return prefix + path if os.path.isfile(path) else word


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
