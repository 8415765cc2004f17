"""What the user asks of the installer, on the command line and in requirements files."""

import getopt
import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from hipext._errors import HipextError
from hipext._owner.installer.lines import Line, beside, expanded, logical_lines, parse_line, with_whole_path

Option = tuple[str, str | None]
"""Its long name, and its value if it takes one."""
OptionTable = dict[str, tuple[str, bool]]
"""Each spelling of an option, with its long name and whether it takes a value."""

_SHORT_IN_FILES = {"-r": "--requirement", "-c": "--constraint", "-i": "--index-url", "-f": "--find-links"}
_IN_FILES = (
    *_SHORT_IN_FILES.values(),
    *("--extra-index-url", "--no-index", "--no-binary", "--only-binary", "--prefer-binary", "--pre"),
    *("--require-hashes", "--trusted-host"),
)
_SYNONYMS = {
    **{f"--{name}s": f"--{name}" for name in ("requirement", "constraint", "build-constraint", "override")},
    "--reinstall": "--force-reinstall",
    "--pypi-url": "--index-url",
}
# They take a value, and the installers' help leaves them out.
_UNLISTED = (
    *("--requirement", "--constraint", "--build-constraint", "--override", "--exclude", "--config-settings"),
    *("--trusted-host", "--default-timeout", "--pypi-url", "--log-file", "--local-log", "--preview-features"),
    *("--no-binary-package", "--no-build-package", "--only-binary-package"),
)
_SOURCE_OPTIONS = (
    *("--index-url", "--extra-index-url", "--index", "--default-index", "--find-links", "--no-index"),
    *("--index-strategy", "--keyring-provider", "--trusted-host", "--allow-insecure-host", "--cert", "--client-cert"),
    *("--system-certs", "--native-tls", "--proxy", "--no-proxy-env", "--timeout", "--default-timeout", "--retries"),
    *("--offline", "--isolated", "--config-file", "--no-config", "--no-cache", "--no-cache-dir", "--pre"),
    *("--prerelease", "--prefer-binary", "--no-binary", "--only-binary", "--no-build", "--exclude-newer"),
    *("--uploaded-prior-to", "--break-system-packages"),
)
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", ".py")


def words_of(options: Iterable[Option]) -> list[str]:
    return [name if value is None else f"{name}={value}" for name, value in options]


def from_sources(options: Iterable[Option]) -> list[Option]:
    """Those that say where packages come from. They hold for build requirements too."""
    return [option for option in options if option[0] in _SOURCE_OPTIONS]


@dataclass
class Arguments:
    options: list[Option] = field(default_factory=list)
    file_options: list[Option] = field(default_factory=list)
    """Apart, since each installer has its own rule for which of the two wins."""
    lines: list[Line] = field(default_factory=list)
    constraints: list[Line] = field(default_factory=list)
    build_constraints: list[str] = field(default_factory=list)
    """The files' names."""
    projects: list[Option] = field(default_factory=list)
    """Requirements that only the installer can list, as those of `--group`."""
    removed: list[Line] = field(default_factory=list)

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in [*self.options, *self.file_options])

    def values(self, name: str) -> list[str]:
        return [value or "" for given, value in [*self.options, *self.file_options] if given == name]

    def take(self, *names: str) -> bool:
        """Whether one of them was given. The installer will not see it."""
        was_given = self.has(*names)
        self.options = [option for option in self.options if option[0] not in names]
        return was_given

    def remove(self, is_unwanted: Callable[[Line], bool]) -> None:
        """The lists are changed in place, since others hold them."""
        for lines in (self.lines, self.constraints):
            self.removed += filter(is_unwanted, lines)
            lines[:] = [line for line in lines if not is_unwanted(line)]

    def for_build_requirements(self) -> "Arguments":
        sources = from_sources(self.options), from_sources(self.file_options)
        return Arguments(*sources, build_constraints=self.build_constraints)

    def add_file(self, file: str, *, is_constraint: bool, parents: Sequence[str] = ()) -> None:
        if re.fullmatch(r"pylock(\..+)?\.toml", os.path.basename(file)):
            raise HipextError(f"{file} is a lock file, which hipext does not read. Export it as a requirements.txt.")
        if file.endswith(_PROJECT_FILES):
            self.projects.append(("--constraint" if is_constraint else "--requirement", file))
            return
        if os.path.realpath(file) in parents:
            raise HipextError(f"the requirements file {file} includes itself.")
        for text in logical_lines(file):
            if line := parse_line(text):
                (self.constraints if is_constraint else self.lines).append(line)
                continue
            for name, value in _options_in(text, file):
                if name in ("--requirement", "--constraint"):
                    nested = beside(file, expanded(value or ""))
                    within = [*parents, os.path.realpath(file)]
                    self.add_file(nested, is_constraint=name == "--constraint", parents=within)
                elif name == "--find-links" and os.path.exists(path := beside(file, expanded(value or ""))):
                    self.file_options.append((name, path))
                else:
                    self.file_options.append((name, value))


def _options_in(line: str, file: str) -> list[Option]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise HipextError(f"{file}: `{line}` cannot be read: {error}.") from None
    options: list[Option] = []
    for word in words:
        if word[:2] in _SHORT_IN_FILES:
            options.append((_SHORT_IN_FILES[word[:2]], word[2:].removeprefix("=") or None))
        elif word.startswith("-"):
            name, equals, value = word.partition("=")
            whole = [one for one in _IN_FILES if one.startswith(name)]  # As in `--extra-index`.
            options.append((whole[0] if len(whole) == 1 else _SYNONYMS.get(name, name), value if equals else None))
        elif (start := options[-1][1]) is None:
            options[-1] = (options[-1][0], word)
        elif options[-1][0] in ("--requirement", "--constraint", "--find-links"):  # uv takes spaces with no quotes.
            options[-1] = (options[-1][0], f"{start} {word}")
    return options


def options_in_help(text: str) -> OptionTable:
    table: OptionTable = {}
    for short, name, value in re.findall(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)( <)?", text):
        table |= dict.fromkeys(filter(None, [short, name]), (name, bool(value)))
    return table


def split_words(words: Sequence[str], table: OptionTable, *, abbreviates: bool) -> tuple[list[Option], list[str]]:
    known = {**{name: (name, True) for name in _UNLISTED}, **table}
    for name, equals, _ in (word.partition("=") for word in words if re.match(r"--\w", word)):
        if not (abbreviates and any(one.startswith(name) for one in known)):  # The installer may know it after all.
            known.setdefault(name, (name, bool(equals)))
    short = "".join(key[1] + ":" * has_value for key, (_, has_value) in known.items() if len(key) == 2)
    long = [key[2:] + "=" * has_value for key, (_, has_value) in known.items() if len(key) > 2]
    try:
        given, others = getopt.gnu_getopt(list(words), short, long)
    except getopt.GetoptError as error:
        raise HipextError(f"{error}.") from None
    named = [(*known[key], value) for key, value in given]
    return [(_SYNONYMS.get(name, name), value if has_value else None) for name, has_value, value in named], others


def first_operand(words: Sequence[str], table: OptionTable) -> int | None:
    """The position of the first word that is neither an option nor an option's value."""
    is_a_value = False
    for position, word in enumerate(words):
        if not is_a_value and not word.startswith("-"):
            return position
        is_a_value = not is_a_value and (table.get(word, ("", False))[1] or word in _UNLISTED)
    return None


def read_arguments(words: Sequence[str], table: OptionTable, *, abbreviates: bool) -> Arguments:
    options, others = split_words(words, table, abbreviates=abbreviates)
    arguments = Arguments(lines=[Line(with_whole_path(text), is_argument=True) for text in others])
    for name, value in sorted(options, key=lambda option: option[0] == "--requirement"):  # pip's order.
        if name in ("--requirement", "--constraint"):
            arguments.add_file(value or "", is_constraint=name == "--constraint")
        elif name == "--editable":
            arguments.lines.append(Line(with_whole_path(value or ""), is_editable=True, is_argument=True))
        elif name == "--build-constraint":
            arguments.build_constraints.append(value or "")
        elif name in ("--group", "--extra", "--all-extras", "--requirements-from-script", "--only-deps"):
            arguments.projects.append((name, value))
        else:
            arguments.options.append((name, value))
    return arguments
