"""One progress line for the whole build."""

import os
import sys
import time
from contextlib import suppress

from hipext import _console as console

_LOG_SECONDS = 60


def _terminal() -> int | None:
    """pip and uv hide a backend's output, so the terminal is opened directly, unless this is a background job."""
    with suppress(OSError):
        terminal = os.open("/dev/tty", os.O_WRONLY | os.O_NOCTTY)
        if os.tcgetpgrp(terminal) == os.getpgrp() and os.environ.get("TERM") != "dumb":
            return terminal
        os.close(terminal)
    return None


class Progress:
    """Redrawn in place on a terminal. A log gets a line for each finished step, and one a minute."""

    def __init__(self, titles: dict[str, str], *, visible: bool) -> None:
        """`titles` has each output, in the order in which the steps start."""
        self._waiting, self._total = dict(titles), len(titles)
        self._start = self._logged = time.monotonic()
        self._terminal = _terminal() if visible else None
        self._logs = self._terminal is None or not sys.stderr.isatty()

    def _line(self, title: str) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._start), 60)
        return f"[{self._total - len(self._waiting)}/{self._total}] {minutes}:{seconds:02} {title}"

    def _log(self, title: str) -> None:
        self._logged = time.monotonic()
        if self._logs:
            console.say(self._line(title))

    def _draw(self, text: str) -> None:
        if self._terminal is not None:
            with suppress(OSError):
                width = os.get_terminal_size(self._terminal).columns or 80
                os.write(self._terminal, os.fsencode(f"\r\x1b[K{text[: width - 1]}"))

    def finished(self, output: str) -> None:
        if title := self._waiting.pop(output, None):
            self._log(title)
        self.tick()

    def tick(self) -> None:
        running = f"working on {next(iter(self._waiting.values()), 'the last step')} ..."
        self._draw(f"hipext: {self._line(running)}")
        if time.monotonic() - self._logged >= _LOG_SECONDS:
            self._log(running)

    def clear(self) -> None:
        self._draw("")

    def close(self) -> None:
        self.clear()
        if self._terminal is not None:
            os.close(self._terminal)
