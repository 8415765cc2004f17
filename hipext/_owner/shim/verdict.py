"""A `setup.py`'s result is judged by its binaries, whatever it has printed or caught."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hipext import _console as console
from hipext._archs.target import join
from hipext._build.checkout import Checkout
from hipext._errors import HipextError
from hipext._machine.facts import Host
from hipext._owner.shim import events
from hipext._owner.shim.arguments import DEVICE_SUFFIXES
from hipext._owner.shim.machine import requested_targets
from hipext._owner.shim.scripts import read_if_builder, read_setup_script
from hipext._wheels.archive import open_wheel
from hipext._wheels.contents import read_contents
from hipext._wheels.fit import build_in_use, judge_fit, wheel_problems
from hipext._wheels.guard_file import NoBuild
from hipext._wheels.repack import WheelName

_OVERRIDE = "To install it without them, pass --allow-no-kernels."


def _why_no_kernels(checkout: Checkout) -> str:
    script, tree = read_setup_script(checkout.root / "setup.py"), checkout.tree
    sources = tree.walk(str(tree.root), DEVICE_SUFFIXES, deep=True) if "CUDAExtension" in script.names else []
    if not sources:
        return ""
    switches = sorted(word for word in script.words if word.isidentifier() and word.isupper() and word in os.environ)
    return (
        f"its setup.py built none of its GPU sources, such as {tree.name_of(sources[0])}. "
        + (f"It reads {join(switches)}, which may turn them off. " if switches else "")
        + ("" if checkout.host.gpus else "No GPU is visible here, and it may ask for one. ")
    ).strip()


def _compiles_when_run(checkout: Checkout) -> bool:
    files = map(Path, checkout.tree.walk(str(checkout.root), (".py",), deep=True))
    return any(read_if_builder(file).compiles_when_run for file in files if file.name != "setup.py")


def judge_build(distribution: Any, checkout: Checkout) -> None:
    command = distribution.get_command_obj("build_ext", create=False)
    results, failure = getattr(command, "results", []), getattr(command, "failure", None)
    events.send("built", distribution.get_name())
    if failure:
        problem = f"{failure}\nIts setup.py caught this failure, and went on without those kernels."
    else:
        has_kernels = any(one.device_units for result in results for one in result.plan.extensions)
        problem = "" if has_kernels else _why_no_kernels(checkout)
    if not problem:
        return
    if checkout.settings.allow_no_kernels or checkout.host.backend == "cpu":
        console.notice(f"{distribution.get_name()} has no GPU kernels: {problem}")
    elif not failure and _compiles_when_run(checkout):
        console.notice(f"{distribution.get_name()} has built no kernels, and compiles them when it is run.")
    else:
        raise HipextError(f"{problem} {_OVERRIDE}")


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
