"""`hipext disable`."""

import argparse

from hipext._cli.common import Report
from hipext._owner.shim.enabling import disable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It removes the .pth file of `hipext enable`."


def run(arguments: argparse.Namespace) -> Report:
    removed = list(map(str, disable()))
    return Report({"removed": removed}, [f"Removed {path}" for path in removed] or ["hipext is not enabled here."])
