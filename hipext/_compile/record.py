"""The record of a build folder: for each output, its command and the contents of every file that went into it."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from hipext._system.files import load_checked, save_checked
from hipext._system.fingerprints import Fingerprint, Snapshot


class Record:
    """Files go by the names that the commands use, which hold no path of the checkout or the environment.

    Each has a number, and a step has a bit for each of its files. So thousands of steps that read the same headers
    take little room, and each header is looked at once.
    """

    def __init__(self, path: Path, snapshot: Snapshot, path_of: Callable[[str], str], *, forget: bool) -> None:
        self._path, self._snapshot, self._path_of = path, snapshot, path_of
        stored = None if forget else load_checked(path)
        if not stored or not stored["steps"]:
            stored = {"files": [], "steps": {}, "learned": {}}
        self._numbers = {name: number for number, (name, _, _) in enumerate(stored["files"])}
        self._fingerprints = [Fingerprint(digest, stamp) for _, digest, stamp in stored["files"]]
        self._steps = {output: (key, int(bits, 16)) for output, (key, bits) in stored["steps"].items()}
        self.learned: dict[str, list[str]] = stored["learned"]
        """For a source, the files that a compiler read for it and the prediction missed."""

    def files(self) -> list[str]:
        """All that any step read or wrote."""
        used = 0
        for _, bits in self._steps.values():
            used |= bits
        return [name for name, digit in zip(self._numbers, reversed(f"{used:b}"), strict=False) if digit == "1"]

    def keep_current(self, keys: Mapping[str, str]) -> set[str]:
        """Forgets each step that is gone, has another key, or read a file that has changed. Gives the others."""
        self._steps = {output: step for output, step in self._steps.items() if keys.get(output) == step[0]}
        self._update(self.files())
        return set(self._steps)

    def _update(self, names: Iterable[str]) -> None:
        changed = 0
        for name in names:
            path = self._path_of(name)
            if name not in self._numbers:
                self._numbers[name] = len(self._fingerprints)
                self._fingerprints.append(Fingerprint(""))
            earlier = self._fingerprints[number := self._numbers[name]]
            if self._snapshot.digest(path, earlier) != earlier.digest:
                changed |= 1 << number
            self._fingerprints[number] = self._snapshot.seen[path]
        self._steps = {output: step for output, step in self._steps.items() if not step[1] & changed}

    def add(self, steps: Mapping[str, tuple[str, Iterable[str]]]) -> None:
        """For each output, its key and its files, itself included."""
        self._update(dict.fromkeys(name for _, names in steps.values() for name in names))
        for output, (key, names) in steps.items():
            self._steps[output] = (key, sum(1 << self._numbers[name] for name in set(names)))

    def save(self) -> None:
        files = [[name, *fingerprint] for name, fingerprint in zip(self._numbers, self._fingerprints, strict=True)]
        steps = {output: [key, f"{bits:x}"] for output, (key, bits) in self._steps.items()}
        save_checked(self._path, {"files": files, "steps": steps, "learned": self.learned})
