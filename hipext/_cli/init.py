"""`hipext init`."""

import argparse
import json
import keyword
import re
import shlex
import sys
from pathlib import Path

from hipext._cli.common import Report
from hipext._cli.templates import TEMPLATES, add_source_option, hipext_requirement, write_new
from hipext._errors import HipextError

# A package of such a name would hide a module that it needs, or clash with torch's own operators.
_TAKEN = {*sys.stdlib_module_names, "torch", "hipext", "aten", "prim", "prims", "tests", "csrc", "build"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="where the project goes")
    parser.add_argument("--name", help="the project's name (default: the folder's)")
    add_source_option(parser)


def run(arguments: argparse.Namespace) -> Report:
    name = arguments.name or arguments.folder.resolve().name
    package = re.sub(r"[-_.\s]+", "_", name.strip()).lower()
    if not re.fullmatch(r"[a-z]([a-z0-9_]*[a-z0-9])?", package) or keyword.iskeyword(package) or package in _TAKEN:
        raise HipextError(
            f"{name!r} cannot name a Python package. Choose another with --name: letters, digits, - and _."
        )
    values = {
        "my_extension": package,
        "my-extension": package.replace("_", "-"),
        '"hipext"': json.dumps(hipext_requirement(arguments.hipext_url), ensure_ascii=False),
    }

    def fill(text: str) -> str:
        return re.sub("|".join(values), lambda found: values[found[0]], text)

    template, files = TEMPLATES / "project", {}
    for path in sorted(template.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            target = fill(str(path.relative_to(template))).replace("gitignore", ".gitignore")
            files[arguments.folder / target] = fill(path.read_text(encoding="utf-8"))
    write_new(files)
    following = f"Next, with torch installed: cd {shlex.quote(str(arguments.folder))} && pip install . && pytest"
    return Report({"package": package, "files": list(map(str, files))}, [*map(str, files), following])
