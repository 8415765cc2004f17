"""The install's side of its builds: what they are told, and what they report."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from packaging.utils import canonicalize_name

from hipext._owner.installer.arguments import Arguments
from hipext._owner.installer.base import InstallerError
from hipext._owner.shim import events
from hipext._owner.shim.environment import under_shim
from hipext._variables import HELD_BACK_VARIABLE


class BuildError(InstallerError):
    """A package's build has said why it failed."""

    def __init__(self, message: str, output: str, needs: list[str] | None) -> None:
        super().__init__(output)
        self.args = (message,)
        self.needs = needs
        """`None` unless another package of the install could help. It is empty where the name is not known."""


class Builds:
    def __init__(self, scratch: Path) -> None:
        self._events, self.held_back = events.Receiver(scratch / "events"), scratch / "held-back"
        self._shown: set[str] = set()
        self._reports: dict[str, str] = {}
        self.compiled: set[str] = set()
        """The packages whose `setup.py` has run its build."""

    def environ(self) -> dict[str, str]:
        # `hipext run` turns the installers' caches off, and an install keeps only the builds out of them.
        own = under_shim(os.environ)
        for name in {"PIP_NO_CACHE_DIR", "UV_NO_CACHE"} - os.environ.keys():
            del own[name]
        return own | {events.VARIABLE: str(self._events.path), HELD_BACK_VARIABLE: str(self.held_back)}

    def brief(self, arguments: Arguments, *, is_pip: bool) -> None:
        sources = arguments.for_build_requirements()
        self.briefing = events.Briefing(
            os.getcwd(), is_pip, sources.options, sources.file_options, sources.build_constraints
        )

    def listen(self) -> None:
        for kind, text in self._events.new():
            if kind == "built":
                self.compiled.add(canonicalize_name(text))
            elif kind != "line":
                self._reports.setdefault(kind, text)
            elif text not in self._shown:  # An installer runs a setup.py several times.
                self._shown.add(text)
                print(text, file=sys.stderr, flush=True)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around each call of the installer that may start a build."""
        self._reports.clear()
        self.briefing.save(self._events.path)
        try:
            yield
        except InstallerError as error:
            if not self._reports:
                raise
            message = self._reports.get("error") or self._reports.get("raised") or str(error)
            needs = self._reports["needs"].split() if "needs" in self._reports else None
            raise BuildError(message, error.output, needs) from None
