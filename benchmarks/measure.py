"""Timing whole commands."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float = 0
    peak_gb: float = 0
    """Of the largest single process."""


class CommandError(Exception):
    pass


def timed(
    command: Sequence[str | Path], folder: Path, variables: Mapping[str, str], *, fails: bool = False
) -> tuple[Cost, str]:
    environ = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | {**variables}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        child = subprocess.Popen(command, cwd=folder, env=environ, stdout=log, stderr=log)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        cost = Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20)
        log.seek(0)
        output = log.read()
    if child.returncode and not fails:
        raise CommandError(f"{output}\nThat command failed in {folder}.")
    return cost, output


def medians(runs: int, contenders: Mapping[str, Callable[[], Cost]]) -> dict[str, Cost]:
    """The contenders take turns, so that a busy spell falls on them all."""
    rounds = [[astuple(measure()) for measure in contenders.values()] for _ in range(runs)]
    by_contender = zip(contenders, zip(*rounds, strict=True), strict=True)
    return {name: Cost(*map(statistics.median, zip(*costs, strict=True))) for name, costs in by_contender}
