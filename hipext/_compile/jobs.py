"""How many compilers run at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hipext._compile.inputs import Inputs
from hipext._config.settings import read_count

_GB = 2**30


@dataclass(frozen=True)
class Jobs:
    count: int
    threads: int
    """Targets that one nvcc compiles at once. Each takes a job's memory."""
    notice: str = ""


def _count(variable: str, environ: Mapping[str, str]) -> int | None:
    return read_count(environ[variable], variable) if environ.get(variable, "").strip() else None


def fit_jobs(
    pending: Sequence[Inputs],
    asked: int | None,
    per_job: int | None,
    environ: Mapping[str, str],
    cores: int,
    memory: int,
) -> Jobs:
    per_job = per_job or (3 * _GB if any(one.heavy_header for one in pending) else _GB)
    room = max(1, memory // per_job)
    asked = asked or _count("MAX_JOBS", environ)
    count = min(asked or cores, room)
    device = [one.unit for one in pending if len(one.unit.targets) > 1]
    # More threads only use what the files leave idle: a thread is never as well used as a job.
    running = max(1, min(count, len(pending)))
    threads = _count("NVCC_THREADS", environ) or max((unit.options.threads or 0 for unit in device), default=0)
    threads = min(
        threads or min(asked or cores, cores) // running,
        room // running,
        max((len(unit.targets) for unit in device), default=1),
    )
    notice = ""
    if count < min(asked or cores, len(pending)) or memory < per_job:
        notice = (
            f"{memory / _GB:.1f} GB of memory is free and a compiler may take {per_job / _GB:.1f} GB "
            f"(memory-per-job), so the job count is {count}, not {asked or cores}."
        )
    return Jobs(count, max(1, threads), notice)
