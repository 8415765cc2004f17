"""A job's extension modules: taken from a prebuilt wheel, or else compiled."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from hipext import _console as console
from hipext._archs.target import join
from hipext._compile.build import building
from hipext._errors import HipextError
from hipext._host.torch_search import GUESS
from hipext._setup.job import Job
from hipext._wheels.manifest import Manifest, make_manifest
from hipext._wheels.verify import verify

if TYPE_CHECKING:
    from hipext._wheels.prebuilt.judge import Prebuilt


def _announce(job: Job) -> None:
    for line in job.describe_host():
        console.say(line)
    for extension in job.plan.extensions:
        console.say(f"{extension.name}: {join(extension.targets or ['host code'])}")
    for skipped in job.plan.skipped:
        console.say(f"{skipped.name} is skipped: {skipped.reason}")
    for notice in job.notices:
        console.notice(notice)
    if job.host.torch.origin.startswith(GUESS):  # Front ends show warnings, and hide the rest.
        warnings.warn(f"hipext builds {job.name} for {job.describe_host()[0]}", stacklevel=1)


@contextmanager
def prebuilt_for(job: Job, *, rehearsal: bool = False) -> Iterator["Prebuilt | None"]:
    """A rehearsal only asks whether there will be one, and keeps the download for the build."""
    mode, entries = job.settings.prebuilt, [*job.settings.prebuilt_urls.split(), *job.project.prebuilt.urls]
    obstacles = {
        "an editable or debug build never uses a prebuilt wheel": job.editable or job.settings.debug,
        "neither prebuilt.urls nor the prebuilt-urls setting names a source": not entries,
    }
    obstacle = next((reason for reason, applies in obstacles.items() if applies), None)
    if obstacle and mode == "only":
        raise HipextError(f"the prebuilt setting is `only`, and {obstacle}.")
    if obstacle or mode == "never" or not job.plan.extensions:
        yield None
        return
    from hipext._wheels.prebuilt.candidates import Sought
    from hipext._wheels.prebuilt.judge import Wanted
    from hipext._wheels.prebuilt.lookup import look_up

    sought = Sought(job.name, job.version, job.label, job.abi3)
    wanted = Wanted(job.plan, job.host, job.label, job.inputs, job.files)
    with look_up(entries, sought, wanted, keep=rehearsal) as result:
        if isinstance(result, str) and mode == "only":
            raise HipextError(f"{result}\nThe prebuilt setting is `only`, so nothing is compiled.")
        if isinstance(result, str) and not rehearsal:
            console.say(f"{result}\nBuilding from source.")
        yield None if isinstance(result, str) else result


@contextmanager
def binaries_for(job: Job) -> Iterator[tuple[Manifest, dict[str, Path]]]:
    """The files last as long as the context."""
    _announce(job)
    with prebuilt_for(job) as prebuilt:
        if prebuilt:
            yield prebuilt.manifest, prebuilt.binaries
            return
    inputs, debug = job.inputs, job.settings.debug
    if not job.plan.extensions:
        yield make_manifest(job.plan, job.host, job.label, job.files, inputs, debug=debug), {}
        return
    with building(job.project, job.settings, job.host, job.plan) as built:
        verify(built)
        yield make_manifest(built.plan, job.host, job.label, job.files, inputs, debug=debug), built.binaries
