"""uv makes a project's environment match its lock file, which may have another torch or none."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from hipext._errors import HipextError
from hipext._owner.installer.arguments import Option, first_operand, split_words, words_of
from hipext._owner.installer.choose import option_table
from hipext._owner.installer.packages import packages_in
from hipext._owner.installer.torch_family import torch_family
from hipext._system.process import probe

_EDITING_TOOLS = ("add", "remove", "version")
SYNCING_TOOLS = ("sync", "run", *_EDITING_TOOLS)
_WITHOUT_A_SYNC = {"--no-sync", "--no-project", "--isolated", "--dry-run", "--check", "--help"}
_ABOUT_THE_OUTPUT = ("--quiet", "--verbose", "--output-format")


def _has_own_environment(script: str) -> bool:
    return script.endswith(".py") and os.path.isfile(script) and b"# /// script" in Path(script).read_bytes()


def _removes_torch(sync: Sequence[str], environ: Mapping[str, str]) -> bool:
    answer = probe([*sync, "--dry-run", "--output-format=json"], environ=environ).stdout
    try:
        plan = json.loads(answer)["sync"]
        changes, action, folder = plan["changes"], plan["action"], Path(plan["environment"]["path"])
    except (ValueError, LookupError, TypeError):  # There is no project, or the command itself will say what is wrong.
        return False
    installed = {one.name: one for site in folder.glob("lib/python*/site-packages") for one in packages_in(site)}
    if "torch" not in installed:
        return False
    # For another Python, uv starts with an empty environment.
    return action == "replace" or not torch_family(installed).keys().isdisjoint(change["name"] for change in changes)


def _for_its_sync(tool: str, options: list[Option], script: str | None) -> list[Option]:
    """A command's options, as `uv sync` takes them."""
    if tool in _EDITING_TOOLS:  # Here `--extra` is one of the added package's, and `--optional` is the project's.
        options = [("--extra" if name == "--optional" else name, value) for name, value in options if name != "--extra"]
    if tool == "remove":  # The group may be gone.
        options = [one for one in options if one[0] not in ("--group", "--extra")]
    if tool == "run":
        options = [one for one in options if one[0] != "--script"] + ([("--script", script)] if script else [])
    of_sync = option_table(is_pip=False, verb=["sync"])
    return [one for one in options if one[0] in of_sync and one[0] not in _ABOUT_THE_OUTPUT]


def guarded_sync(program: str, tool: str, words: Sequence[str], environ: Mapping[str, str]) -> list[str] | None:
    """Refuses, or gives the words that finish a command whose edit of the project is made. `None` leaves it alone."""
    table = option_table(is_pip=False, verb=[tool])
    end = first_operand(words, table) if tool == "run" else None
    options, operands = split_words(words[:end], table, abbreviates=False)
    given, edits = {name for name, _ in options}, tool in _EDITING_TOOLS
    script = words[end] if end is not None and _has_own_environment(words[end]) else None
    if (
        given & _WITHOUT_A_SYNC
        or (edits and "--script" in given)
        or (tool != "sync" and environ.get("UV_NO_SYNC", "").lower() in ("1", "true"))
        or ((script or "--script" in given) and "--active" not in given)
        or (tool == "version" and not operands and "--bump" not in given)
        or (edits and "--frozen" in given)
    ):
        return None
    if edits and (status := subprocess.call([program, tool, "--no-sync", *words], env=environ)):
        raise SystemExit(status)
    sync = ["sync", *words_of(_for_its_sync(tool, options, script))]
    sync += ["--inexact"] if tool not in ("sync", "remove") and not given & {"--exact", "--inexact"} else []
    if _removes_torch([program, *sync], environ):
        cure = "Pass --no-sync" if tool == "run" else "Use `hipext install .`"
        done = "The project's files are edited, but its" if edits else "This"
        raise HipextError(
            f"{done} sync would remove your torch, or what came with it. {cure}, or run uv outside `hipext run`."
        )
    return sync if edits else None
