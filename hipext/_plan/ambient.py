"""The flags and search paths that variables add to every command."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from hipext._machine.compilers import words_of
from hipext._plan.flag_paths import FORCED_HEADERS, HEADER_FOLDERS, operands, rooted
from hipext._plan.model import Language
from hipext._variables import SEARCH_PATH_VARIABLES


@dataclass(frozen=True)
class Ambient:
    given: Mapping[str, str]
    folder: str
    """Where relative paths start."""

    def _words(self, variable: str) -> list[str]:
        return rooted(words_of(variable, self.given), self.folder)

    def search_path(self, variable: str) -> list[str]:
        """Without empty entries, which `CPATH=dir:$CPATH` leaves and a compiler takes for its own folder."""
        return [os.path.join(self.folder, entry) for entry in self.given.get(variable, "").split(os.pathsep) if entry]

    @cached_property
    def environ(self) -> dict[str, str]:
        """For the tools, which run in another folder."""
        paths = {name: os.pathsep.join(self.search_path(name)) for name in SEARCH_PATH_VARIABLES if name in self.given}
        return {**self.given, **paths}

    @cached_property
    def link_flags(self) -> list[str]:
        return self._words("LDFLAGS")

    def flags(self, language: Language) -> list[str]:
        preprocessor = self._words("CPPFLAGS")
        if language != "device":
            return preprocessor + self._words("CFLAGS" if language == "c" else "CXXFLAGS")
        # The variable often holds gcc's other flags too. Fortified string functions do not exist on a GPU.
        return [
            word
            for option in ("-D", "-U", "-I", "-isystem", "-include")
            for value in operands(preprocessor, [option])
            if not value.startswith("_FORTIFY_SOURCE")
            for word in (option, value)
        ]

    def all_flags(self, language: Language) -> list[str]:
        """With those that nvcc reads from its own variables."""
        nvcc = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS") if language == "device" else ()
        return self.flags(language) + [word for name in nvcc for word in self.given.get(name, "").split()]

    def _preprocessor_flags(self, language: Language) -> list[str]:
        """With those in the compiler's own variable, as in `CXX="g++ -Iinclude"`."""
        variable = "CC" if language == "c" else "CXX"
        has_flags = language != "device" and not os.path.isfile(self.given.get(variable, "").strip())
        return (self._words(variable) if has_flags else []) + self.all_flags(language)

    def header_folders(self, language: Language) -> list[str]:
        own = "C_INCLUDE_PATH" if language == "c" else "CPLUS_INCLUDE_PATH"
        named = operands(self._preprocessor_flags(language), HEADER_FOLDERS)
        return named + self.search_path("CPATH") + self.search_path(own)

    def forced_headers(self, language: Language) -> list[str]:
        return operands(self._preprocessor_flags(language), FORCED_HEADERS)
