"""Running a project's source generators."""

import hashlib
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from hipext import _console as console
from hipext._config.model import Strings
from hipext._errors import HipextError
from hipext._machine.facts import Host
from hipext._plan.model import OUT, Plan
from hipext._sources.tree import Tree
from hipext._system.files import digest_of
from hipext._system.process import supervised


def _run(command: Strings, out: Path, host: Host) -> None:
    values = {"{python}": sys.executable, "{out}": str(out)}
    words = [re.sub(r"\{python\}|\{out\}", lambda found: values[found[0]], word) for word in command]
    console.say(f"generating: {shlex.join(command)}")
    environ = {**host.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    with supervised(words, cwd=host.tree.root, env=environ, stdout=2) as process:
        status = process.wait()
    if status:
        raise HipextError(f"the generate command `{shlex.join(command)}` failed with status {status}; see above.")


def _regenerate(commands: tuple[Strings, ...], out: Path, host: Host) -> None:
    """What a script reads is unknown, so it always runs."""
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    for command in commands:
        _run(command, out, host)


def run_generators(plan: Plan, folder: Path, host: Host) -> dict[str, Tree]:
    """Extensions with the same commands share one run and one output folder."""
    trees: dict[tuple[Strings, ...], Tree] = {}
    for commands in dict.fromkeys(extension.generate for extension in plan.extensions if extension.generate):
        out = folder / "generated" / digest_of(commands)[:12]
        _regenerate(commands, out, host)
        trees[commands] = Tree(out, out.with_suffix(".previous"))
    return {extension.name: trees[extension.generate] for extension in plan.extensions if extension.generate}


def output_digests(outputs: Iterable[Tree], host: Host) -> dict[str, str]:
    """A script may write its own paths into a file. Those do not count."""
    digests = {}
    for out in outputs:
        for path in filter(Path.is_file, sorted(out.root.rglob("*"))):
            content = path.read_bytes().replace(os.fsencode(out.root), b"").replace(os.fsencode(host.tree.root), b"")
            digests[f"{OUT}/{path.relative_to(out.root.parent)}"] = hashlib.sha256(content).hexdigest()
    return digests


def trial_digests(plan: Plan, host: Host) -> dict[str, str]:
    with tempfile.TemporaryDirectory(prefix="hipext-generated-") as scratch:
        return output_digests(run_generators(plan, Path(scratch), host).values(), host)
