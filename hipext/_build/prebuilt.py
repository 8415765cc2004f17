"""Whether a build may use a prebuilt wheel, and the search for one."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from hipext import _console as console
from hipext._errors import HipextError
from hipext._plan.build_request import BuildRequest
from hipext._plan.inputs import NativeInputs
from hipext._plan.model import Plan
from hipext._system.files import replacing
from hipext._wheels.labels import make_label

if TYPE_CHECKING:
    from hipext._wheels.prebuilt.judge import Prebuilt


def _obstacle(request: BuildRequest, inputs: NativeInputs, entries: list[str]) -> str | None:
    assert request.package
    if request.package.editable or request.settings.debug:
        return "an editable or debug build never uses a prebuilt wheel"
    if request.force:
        return "--force asks for a compile"
    if request.part:
        return "the project's own build_extension builds its extensions one by one"
    if inputs.has_unseen_files:
        return "a source has the assembler read a file, and require-files names none"
    if not entries:
        return "neither prebuilt.urls nor the prebuilt-urls setting names a source"
    return None


@contextmanager
def prebuilt_for(
    request: BuildRequest, plan: Plan, inputs: NativeInputs, *, rehearsal: bool = False
) -> Iterator["Prebuilt | None"]:
    """A rehearsal only asks whether there will be one, and keeps the download for the build."""
    package, host, mode = request.package, request.host, request.settings.prebuilt
    assert package
    entries = [*request.settings.prebuilt_urls.split(), *request.project.prebuilt.urls]
    obstacle = _obstacle(request, inputs, entries)
    if obstacle and mode == "only":
        raise HipextError(f"the prebuilt setting is `only`, and {obstacle}.")
    if obstacle or mode == "never" or not plan.extensions:
        yield None
        return
    from hipext._build.portability import analyses_of
    from hipext._compile.generate import trial_digests
    from hipext._wheels.prebuilt.judge import Wanted
    from hipext._wheels.prebuilt.lookup import look_up
    from hipext._wheels.prebuilt.names import Sought

    label = make_label(request.project, host.torch, host.backend)
    sought = Sought(package.name, package.version, label, package.abi3)
    # A generator may write into the project, so a rehearsal would change what the build then finds.
    generate = cache(lambda: trial_digests(plan, host)) if plan.has_generators and not rehearsal else None
    wanted = Wanted(plan, host, label, inputs, request.files, analyses_of(host, plan, request.policy), generate)
    with look_up(entries, sought, wanted, keep=rehearsal) as result:
        if isinstance(result, str) and mode == "only":
            raise HipextError(f"{result}\nThe prebuilt setting is `only`, so nothing is compiled.")
        if isinstance(result, str) and not rehearsal:
            console.say(f"{result}\nBuilding from source.")
        if not isinstance(result, str) and not rehearsal:
            for name, library in result.libraries.items():
                with replacing(request.destination / name) as temporary:
                    shutil.copyfile(library, temporary)
        yield None if isinstance(result, str) else result
