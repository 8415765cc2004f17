"""A partial copy of the file system, with its symbolic links, in which `..` and `#pragma once` mean what they did."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache


class Mirror:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._links: dict[str, str] = {}
        self.real = cache(self._real)

    def _real(self, path: str) -> str:
        """As `realpath`, and it notes the links on the way."""
        parent, name = os.path.split(path)
        if not name:
            return path
        here = os.path.join(self.real(parent), name)
        if not os.path.islink(here):
            return here
        self._links[here] = os.path.realpath(here)
        return self._links[here]

    def arrange(self, files: Iterable[str], folders: Iterable[str]) -> None:
        """Makes the folders and links that lead to these, and removes all else: it could hide a header."""
        kept = {self._folder + self.real(path) for path in files}
        needed = {self._folder + self.real(folder) for folder in folders} | set(map(os.path.dirname, kept))
        links = {self._folder + link: os.path.relpath(to, os.path.dirname(link)) for link, to in self._links.items()}
        for parent, children, names in os.walk(self._folder, topdown=False):
            for path in (os.path.join(parent, name) for name in children + names):
                if os.path.islink(path):
                    if links.get(path) != os.readlink(path):
                        os.unlink(path)
                elif os.path.isdir(path):
                    if path not in needed:
                        with suppress(OSError):  # It still holds something.
                            os.rmdir(path)
                elif path not in kept:
                    os.unlink(path)
        for folder in needed | set(map(os.path.dirname, links)):
            os.makedirs(folder, exist_ok=True)
        for link, target in links.items():
            if not os.path.islink(link):
                os.symlink(target, link)
