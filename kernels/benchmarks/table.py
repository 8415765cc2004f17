"""Tables in Markdown, with a dash where a contestant cannot run."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Rows = Iterator[Sequence[object]]


def attempt(measure: Callable[..., float], *arguments: Any) -> float:
    """NaN if this torch lacks the peer, as ROCm's lacks cuDNN, or if the GPU has too little memory."""
    try:
        return measure(*arguments)
    except RuntimeError as error:
        print("Left out:", str(error).partition("\n")[0], file=sys.stderr)
        return math.nan


def _cell(value: object) -> str:
    if isinstance(value, list):
        return " / ".join(map(_cell, value))
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "-"
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def print_table(rows: Rows) -> None:
    """The first row is the head. A list in a cell is written with slashes."""
    for index, row in enumerate(rows):
        print("|", " | ".join(map(_cell, row)), "|", flush=True)
        if index == 0:
            print("|---" * len(row) + "|")
