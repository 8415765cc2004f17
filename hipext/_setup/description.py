"""What only setuptools knows about a project, read from its `Distribution`."""

import re
from typing import Any

from hipext._archs.target import Release
from hipext._build.checkout import Checkout, Description
from hipext._setup.extension import is_ours, limited_api_macro, project_with


def _limited_api_option(distribution: Any) -> Release | None:
    command = distribution.get_command_obj("bdist_wheel", create=False)
    _, option = distribution.get_option_dict("bdist_wheel").get("py_limited_api", (None, ""))
    tag = re.fullmatch(r"cp3(\d+)", str(getattr(command, "py_limited_api", None) or option))
    return (3, int(tag[1])) if tag else None


def describe(checkout: Checkout, distribution: Any) -> Description:
    table, modules = checkout.pyproject.project, distribution.ext_modules or []
    floors = [_limited_api_option(distribution), *map(limited_api_macro, modules)]
    return Description(
        name=distribution.get_name(),
        version=distribution.get_version(),
        project=project_with(table, modules, distribution.ext_package),
        has_other_native_modules=any(not (is_ours(module) or module.py_limited_api) for module in modules),
        abi3_floor=max(filter(None, floors), default=(3, 0)),
    )
