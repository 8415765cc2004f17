"""What the commands share."""

import argparse
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hipext._build.checkout import Checkout, Description
from hipext._config.kinds import keys_of
from hipext._config.settings import SWITCH, Settings
from hipext._errors import HipextError


@dataclass(frozen=True)
class Report:
    data: dict[str, Any]
    lines: list[str]
    failed: bool = False


def add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default=".", type=Path, metavar="DIR", help="the project")


def add_settings(parser: argparse.ArgumentParser, names: Iterable[str] | None = None) -> None:
    keys = keys_of(Settings)
    for name in keys if names is None else names:
        facts = keys[name].metadata
        is_flag = facts["kind"] is SWITCH and not keys[name].default
        kind: dict[str, Any] = {"action": "append_const", "const": "1"} if is_flag else {"action": "append"}
        parser.add_argument(f"--{name}", dest=f"setting {name}", metavar="VALUE", help=facts["description"], **kind)


def given_settings(arguments: argparse.Namespace) -> dict[str, list[str]]:
    return {key.split()[1]: value for key, value in vars(arguments).items() if key.startswith("setting ") and value}


def open_project(arguments: argparse.Namespace, defaults: Mapping[str, str] | None = None) -> Checkout:
    folder = arguments.folder.parent if arguments.folder.is_file() else arguments.folder
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise HipextError(f"{folder.resolve()} has no pyproject.toml. Name a project, or make one with `hipext init`.")
    return Checkout.at(folder, given_settings(arguments), defaults)


def with_setup_py(checkout: Checkout) -> Description:
    """Runs the project's `setup.py`, if it has one, and no command."""
    if not (checkout.root / "setup.py").exists():
        return Description(checkout.name, "", checkout.pyproject.project)
    from hipext._setup.description import describe
    from hipext._setup.hooks import configured

    with configured(checkout) as distribution:
        return describe(checkout, distribution)
