"""`hipext rebuild`."""

import argparse

from hipext._cli.common import Report, add_folder, add_settings, open_project
from hipext._errors import HipextError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Report:
    from hipext._setup.hooks import configured

    checkout = open_project(arguments)
    with configured(checkout, {"quiet": "1"}) as distribution:
        command = distribution.get_command_obj("build_ext")
        command.inplace = True
        distribution.run_command("build_ext")
    if not command.manifest:
        raise HipextError(f"{checkout.root} declares no extension, or its build_ext did not run.")
    files = [str(path) for path in command.in_place.values()]
    return Report({"files": files}, files)
