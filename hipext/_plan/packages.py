"""Header folders in installed packages, written as `{package:NAME}/include`."""

import os
import re
from importlib.util import find_spec

from hipext._errors import HipextError

PACKAGE = "{package"
_FOLDER = re.compile(r"\{package:\s*([A-Za-z_][\w.]*)\s*\}(?:/(.*))?")


def package_folder(name: str, where: str) -> str:
    """The absolute path. The package is not imported: that could take seconds, or need a GPU."""
    if not (found := _FOLDER.fullmatch(name)):
        raise HipextError(
            f"{where}: write '{name}' as '{{package:NAME}}/FOLDER', with the name that `import` takes, "
            "which has no dash and can differ from the name on the index."
        )
    top, *subpackages = found[1].split(".")
    spec = find_spec(top)
    if not spec or not spec.submodule_search_locations:
        raise HipextError(
            f"{where}: the package '{top}' is not installed where the build runs. Add its distribution to "
            "build-system.requires, or install it first if the build is not isolated."
        )
    # A namespace package, such as `nvidia`, can lie in several places.
    candidates = [os.path.join(place, *subpackages, found[2] or "") for place in spec.submodule_search_locations]
    for candidate in candidates:
        if os.path.isdir(candidate):
            return os.path.abspath(candidate)
    raise HipextError(f"{where}: '{name}' would be {candidates[0]}, and there is no such folder.")
