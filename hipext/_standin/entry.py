"""The start of a Python that is about to build a package, before any of the package's code has run."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

from hipext import _console as console
from hipext._errors import HipextError
from hipext._standin import events
from hipext._standin.callers import note_setup_script
from hipext._standin.scripts import Script, read_setup_script
from hipext._variables import RUN_VARIABLE

_FORCE_BUILD = re.compile(r"[A-Z0-9_]+_FORCE_BUILD")


def _stop(message: str) -> None:
    """An exception here would only be printed, and Python would go on to build."""
    events.send("error", message)
    console.error(HipextError(message))
    os._exit(1)


def _prepend(variable: str, folder: str, position: int = 0) -> None:
    entries = list(filter(None, os.environ.get(variable, "").split(os.pathsep)))
    os.environ[variable] = os.pathsep.join([*entries[:position], folder, *entries[position:]])


def _add_build_requirements(*, is_editable: bool) -> None:
    """A child works them out, so that this process has imported nothing that they may replace."""
    code = "import sys; sys.path += sys.argv[2:]; from hipext._standin.requirements import main; main(sys.argv[1])"
    folders = os.environ[RUN_VARIABLE].split(os.pathsep)
    environ = {name: value for name, value in os.environ.items() if name != RUN_VARIABLE}
    command = [sys.executable, "-c", f"import sys; del sys.path[0]; {code}", "editable" if is_editable else "wheel"]
    child = subprocess.run([*command, *folders], env=environ, stdout=subprocess.PIPE, check=False)
    answer = json.loads(child.stdout.splitlines()[-1]) if child.returncode == 0 else {}
    if not answer or "error" in answer:
        _stop(answer.get("error", f"the build requirements of {Path.cwd()} cannot be worked out."))
    for folder in answer["first"]:
        sys.path.insert(0, folder)
        _prepend("PYTHONPATH", folder, 1)  # After the stand-in's own folder.
        _prepend("PATH", os.path.join(folder, "bin"))
    sys.path += answer["last"]
    invalidate_caches()


def _set_switches(script: Script) -> None:
    """Variables that packages offer for just this case. The user's own values stand."""
    from hipext._standin import answers, machine, questions

    host = machine.this_host()
    # With these, a package builds its wheel and does not download one.
    switches = dict.fromkeys(sorted(filter(_FORCE_BUILD.fullmatch, script.words)), "TRUE")
    if "FORCE_CUDA" in script.words and answers.gpu_is_missing():
        switches["FORCE_CUDA"] = "1"
    if "PYTORCH_ROCM_ARCH" in script.words and host.backend == "rocm" and (targets := machine.requested_targets()):
        switches["PYTORCH_ROCM_ARCH"] = ";".join(map(str, targets))
    for name, value in switches.items():
        if name not in os.environ:
            os.environ[name] = value
            questions.tell_later("setup.py", f"{name} is {value}")


def _offer_hipcc() -> None:
    """AMD's installer leaves ROCm's programs off PATH, and a setup.py may run `hipcc --version`."""
    from hipext._standin import machine, questions

    host = machine.this_host()
    if host.backend != "rocm" or shutil.which("hipcc") or not host.toolkit:
        return
    if shutil.which("hipcc", path=(folder := str(host.toolkit.root / "bin"))):
        os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), folder])
        questions.tell_later("setup.py", f"hipcc is in {folder}")


def start_script(file: str) -> None:
    script = read_setup_script(path := Path(file).absolute())
    if not script.uses_builder:
        return
    note_setup_script(path)
    import_module("hipext._standin.questions").watch_environment()
    try:
        _set_switches(script)
        if script.runs_hipcc:
            _offer_hipcc()
    except HipextError as error:
        _stop(str(error))
    import_module("hipext._standin.setup_script")


def start_hook(*, is_editable: bool) -> None:
    console.copy_lines_to(lambda line: events.send("line", line))
    _add_build_requirements(is_editable=is_editable)
    start_script("setup.py")
