"""One progress line for the whole build."""

import os
import sys
import time
from contextlib import suppress

from hipext import console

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

    def __init__(self, total: int, *, visible: bool) -> None:
        self._total, self._done, self._title = total, 0, "compiling"
        self._start = self._logged = time.monotonic()
        self._terminal = _terminal() if visible else None
        self._logs = self._terminal is None or not sys.stderr.isatty()

    def _line(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._start), 60)
        return f"[{self._done}/{self._total}] {minutes}:{seconds:02} {self._title}"

    def _draw(self, text: str) -> None:
        if self._terminal is not None:
            with suppress(OSError):
                width = os.get_terminal_size(self._terminal).columns or 80
                os.write(self._terminal, os.fsencode(f"\r\x1b[K{text[: width - 1]}"))

    def advance(self, done: int, title: str) -> None:
        self._done, self._title, self._logged = done, title, float("-inf")
        self.tick()

    def tick(self) -> None:
        self._draw(f"hipext: {self._line()}")
        if self._logs and time.monotonic() - self._logged >= _LOG_SECONDS:
            self._logged = time.monotonic()
            console.say(self._line())

    def clear(self) -> None:
        self._draw("")

    def close(self) -> None:
        self.clear()
        if self._terminal is not None:
            os.close(self._terminal)
