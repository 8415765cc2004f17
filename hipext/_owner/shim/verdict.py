"""A `setup.py`'s result is judged by its binaries, whatever it has printed or caught."""

import os
import tempfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from hipext import _console as console
from hipext._build.checkout import Checkout
from hipext._errors import Diagnosis, HipextError, Obstacle, diagnosed, diagnosis_of
from hipext._machine.facts import Host
from hipext._owner.known import known_as
from hipext._owner.shim import events
from hipext._owner.shim.entry import own_switches
from hipext._owner.shim.left_out import DEVICE_SUFFIXES, left_out, named
from hipext._owner.shim.machine import requested_targets
from hipext._owner.shim.questions import ANSWERED_VARIABLES
from hipext._owner.shim.scripts import read_if_builder, read_setup_script
from hipext._owner.shim.switches import switch_advice
from hipext._plan.headers import locate
from hipext._plan.model import Plan
from hipext._wheels.archive import open_wheel
from hipext._wheels.contents import read_contents
from hipext._wheels.fit import build_in_use, judge_fit, wheel_problems
from hipext._wheels.guard_file import NoBuild
from hipext._wheels.repack import WheelName

_OVERRIDE = "To install it without them, pass --allow-no-kernels."


def _compiles_when_run(checkout: Checkout) -> bool:
    files = map(Path, checkout.tree.walk(str(checkout.root), (".py",), deep=True))
    return any(read_if_builder(file).compiles_when_run for file in files if file.name != "setup.py")


def _advice(checkout: Checkout, sources: Sequence[str]) -> str:
    """hipext answers for some variables, and sets others."""
    not_the_users = {*own_switches, *ANSWERED_VARIABLES}
    return switch_advice(checkout.root / "setup.py", sources, not_the_users)


def _without_kernels(name: str, checkout: Checkout, error: HipextError) -> None:
    if checkout.settings.allow_no_kernels or checkout.host.backend == "cpu":
        console.notice(f"{name} has no GPU kernels: {error}")
        return
    obstacle, reason, cure = diagnosis_of(error)
    raise HipextError(f"{error} {_OVERRIDE}", Diagnosis(obstacle, reason, f"{cure} {_OVERRIDE}".strip()))


def _judge_without_kernels(name: str, checkout: Checkout) -> None:
    tree = checkout.tree
    asks_for_kernels = "CUDAExtension" in read_setup_script(checkout.root / "setup.py").names
    sources = left_out(tree)
    if asks_for_kernels and not sources:  # It may keep them in any folder.
        sources = list(map(tree.name_of, tree.walk(str(tree.root), DEVICE_SUFFIXES, deep=True)))
    if not sources:
        return
    if (known := known_as(name, checkout.host.backend)) and known.is_switched_on:
        return
    if _compiles_when_run(checkout):
        console.notice(f"{name} has built no kernels, and compiles them when it is run.")
        return
    advice = _advice(checkout, sources)
    events.send("left-out", "all", named(sources), advice)
    if asks_for_kernels:
        reason = f"its setup.py built none of its GPU sources, such as {sources[0]}."
        no_gpu = "" if checkout.host.gpus else "No GPU is visible here, and it may ask for one."
        obstacle: Obstacle = "your set-up" if advice or no_gpu else "the package"
        cure = advice or no_gpu or "It may build them only for an NVIDIA GPU."
        _without_kernels(name, checkout, diagnosed(obstacle, reason, cure))


def judge_sources(name: str, checkout: Checkout, plans: Sequence[Plan], read: Collection[str]) -> None:
    """Whether the plans take the package's device sources. One source may include another, and so have read it."""
    units = [unit for plan in plans for extension in plan.extensions for unit in extension.device_units]
    if not units:
        _judge_without_kernels(name, checkout)
        return
    taken = {*read, *(locate(unit.source, checkout.tree, None) for unit in units)}
    if (sources := left_out(checkout.tree, taken)) and not _compiles_when_run(checkout):
        events.send("left-out", "some", named(sources), advice := _advice(checkout, sources))
        if events.VARIABLE not in os.environ:
            console.notice(f"the build of {name} left out {named(sources)}. {advice}".strip())


def judge_build(distribution: Any, checkout: Checkout) -> None:
    command, name = distribution.get_command_obj("build_ext", create=False), distribution.get_name()
    results, manifest = getattr(command, "results", []), getattr(command, "manifest", None)
    if events.own_briefing():
        events.send("built", manifest.to_json() if manifest and results else "")
    if failure := getattr(command, "failure", None):
        message = f"{failure}\nIts setup.py caught this failure, and went on without those kernels."
        _without_kernels(name, checkout, HipextError(message, diagnosis_of(failure)))
    else:
        judge_sources(name, checkout, [one.plan for one in results], [path for one in results for path in one.read])


def _why_unfit(wheel: Path, host: Host) -> str:
    with open_wheel(wheel) as archive, tempfile.TemporaryDirectory(prefix="hipext-") as scratch:
        contents = build_in_use(read_contents(archive, WheelName.of(wheel.name), Path(scratch)), host)
        if isinstance(contents, NoBuild):
            return str(contents)
        if host.vendor and not contents.backends:
            return "it has no GPU code"
        return next(wheel_problems(contents, host), "") or judge_fit(contents, host, requested_targets()).problem


def make_fitting_wheel(distribution: Any, checkout: Checkout, run_theirs: Callable[[], None]) -> None:
    """Some packages' `bdist_wheel` downloads a wheel in place of building one. If that does not fit, one is built."""
    command = distribution.get_command_obj("bdist_wheel")
    command.ensure_finalized()

    def wheels() -> set[tuple[Path, int]]:
        return {(path, path.stat().st_ctime_ns) for path in Path(command.dist_dir).glob("*.whl")}

    before = wheels()
    run_theirs()
    if distribution.have_run.get("build") or distribution.have_run.get("build_ext"):
        return
    for wheel, _ in wheels() - before:
        if problem := _why_unfit(wheel, checkout.host):
            console.notice(f"the wheel that setup.py supplied is not used, and one is built: {problem}")
            wheel.unlink()
            classes = (base for base in type(command).__mro__ if base.__module__.startswith(("setuptools.", "wheel.")))
            plain: Any = next(classes)
            plain.run(command)
            return
